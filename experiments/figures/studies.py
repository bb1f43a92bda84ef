"""What `make reproduce` runs. Settings were chosen with seed 0, so the figures come from other seeds."""

from dataclasses import dataclass, field

ONE = "1"  # for a run of over five minutes


@dataclass(frozen=True)
class Study:
    """One sweep over seeds, and over any values that its arguments list.

    Args:
        arguments: of `lehr train -m`. `{NAME}` is the first run of the study NAME, which is then run before.
        published: by metric, the figure that is printed beside ours, or "" where there is none.
        by: the keys that tell its settings apart.
        certified: whether each run's robustness is certified afterwards.
    """

    arguments: str
    published: dict[str, str] = field(default_factory=dict)
    seeds: str = "1,2,3"
    by: tuple[str, ...] = ()
    certified: bool = False


def shown(*metrics: str) -> dict[str, str]:
    return {f"test/{metric}": "" for metric in metrics}


def recipe(name: str, published: dict[str, str], more: str = "", **options: object) -> dict[str, Study]:
    return {name: Study(f"experiment={name} {more}", published, **options)}


CODES = "model.first_stage={vqvae_fashion_mnist}"
RECIPES = {
    **recipe("complex_codex_s", {"test/mrr": "0.473 (Chen et al. 2021)", "test/accuracy": "0.836 (Safavi and Koutra)"}),
    **recipe("complex_wn18rr", {"test/mrr": "0.488 (Chen et al. 2021)"}, seeds="2"),  # its size was chosen with seed 1
    **recipe("complex_fb15k237", {"test/mrr": "0.388 (Chen et al. 2021)"}, seeds=ONE),
    **recipe("distmult_codex_s", shown("mrr")),
    **recipe("rotate_codex_s", shown("mrr")),
    **recipe("tucker_codex_s", {"test/mrr": "0.444 (Safavi and Koutra)"}),
    **recipe("transe_codex_s", {"test/mrr": "0.354 (Safavi and Koutra)"}),
    **recipe("transe_wn18rr", {"test/mrr": "0.228 (LibKGE)"}),
    **recipe("transe_fb15k237", {"test/mrr": "0.313 (LibKGE)"}),
    **recipe(
        "trajectory_eth_ucy",
        {"test/min_ade": "0.21 (EqMotion)", "test/min_fde": "0.35 (EqMotion)"}
        | {"test/ade": "0.49 (EqMotion)", "test/fde": "1.03 (EqMotion)", "test/coverage_90": ""},
        "data.scene=eth,hotel,univ,zara1,zara2",
        by=("data.scene",),
    ),
    **recipe("trajectory_sdd", {"test/min_ade_px": "7.43 (MART)", "test/min_fde_px": "11.82 (MART)"}),
    **recipe("image_classifier_fashion_mnist", {"test/accuracy": "0.910 (LeNet)"}, seeds=ONE),
    **recipe("private_fashion_mnist", {"test/accuracy": "0.860 (Tramèr and Boneh)", "test/epsilon": "3"}, seeds=ONE),
    **recipe("vqvae_fashion_mnist", shown("psnr", "feature_distance"), seeds=ONE),
    **recipe("vqgan_fashion_mnist", shown("psnr", "feature_distance"), seeds=ONE),
    **recipe("vq_transformer_fashion_mnist", shown("loss", "feature_distance"), CODES, seeds=ONE),
    **recipe("maskgit_fashion_mnist", shown("feature_distance", "class_agreement"), CODES, seeds=ONE),
    **recipe("bert_wikitext2", {"val/loss": "", "test/loss": ""}, seeds=ONE),
    # Its length was raised after a shorter recipe had been tested with seeds 1 and 2.
    **recipe("text_classifier_banking77", {"test/accuracy": "0.937 (BERT, Casanueva et al. 2020)"}, seeds="3"),
}

SMALL_CLASSIFIER = (
    "model=image_classifier data=fashion_mnist model.network=tanh model.width=16 data.batch_size=128 "
    "trainer.max_steps=3000 trainer.val_check_interval=1000"
)
CERTIFIED = shown("certified/accuracy", "certified/abstained")
COMPARISONS = {
    **recipe("bert_banking77", shown("loss"), seeds=ONE),
    **recipe(
        "text_classifier_few_shot",
        shown("accuracy"),
        "model.pretrained=google/bert_uncased_L-2_H-128_A-2,{bert_banking77}",
        by=("model.pretrained",),
    ),
    "kl_study": Study("sweep=kl_study", shown("latent_perplexity", "min_ade"), by=("schedules.kl_weight._target_",)),
    "pkeep_study": Study(f"sweep=pkeep_study {CODES}", shown("loss"), by=("model.pkeep", "schedules.pkeep.finish")),
    "pkeep_few_images": Study(
        "sweep=pkeep_few_images model.first_stage={vqgan_fashion_mnist}", shown("loss"), by=("model.pkeep",)
    ),
    "small_classifier": Study(SMALL_CLASSIFIER, shown("accuracy")),
    "prioritised": Study(f"{SMALL_CLASSIFIER} callbacks=[default,prioritised]", shown("accuracy")),
    "ensemble": Study(f"{SMALL_CLASSIFIER} callbacks=[default,ensemble]", shown("accuracy", "member/accuracy")),
    "gaussian_noise": Study(f"{SMALL_CLASSIFIER} data.noise=gaussian data.noise_level=0.25", CERTIFIED, certified=True),
    "discrete_noise": Study(f"{SMALL_CLASSIFIER} data.noise=discrete data.noise_level=0.2", CERTIFIED, certified=True),
    "umls": Study("data=umls", shown("mrr")),
    **{
        f"umls_{name}": Study(f"data=umls callbacks=[default,{name}]", shown("mrr"))
        for name in ("ema", "quantization", "gradient_noise")
    },
    "umls_adahessian": Study("data=umls optimizer=adahessian optimizer.lr=0.1 optimizer.eps=0.001", shown("mrr")),
}

GALLERY = {
    name: Study(f"--config-dir examples/{name} model={name}", shown(metric))
    for name, metric in {
        "hashing": "precision",
        "count_vae": "accuracy",
        "optical": "accuracy",
        "nmf": "worst_cosine",
        "hmc": "mean_error",
        "potts": "loss",
        "diayn": "accuracy",
        "instances": "dice",
        "denoising": "snr",
        "emitters": "error",
        "mvit": "accuracy",
    }.items()
}

STUDIES = RECIPES | COMPARISONS | GALLERY
