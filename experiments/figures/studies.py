"""What `make reproduce` runs. Settings were chosen with seed 0, so the figures come from other seeds."""

from dataclasses import dataclass, field

from gpu.families import FAMILIES, STEPS

ONE = "1"  # for a run of over five minutes


@dataclass(frozen=True)
class Study:
    """One sweep over seeds, and over any values that its arguments list.

    Args:
        arguments: of `lehr train -m`. `{NAME}` is the first run of the study NAME, which is then run before.
        published: by metric, the figure that is printed beside ours, or "" where there is none.
        by: the keys that tell its settings apart.
        logged: further figures to keep from each run's log, as METRIC@STEP.
        radii: at which each run's accuracy is certified afterwards.
    """

    arguments: str
    published: dict[str, str] = field(default_factory=dict)
    seeds: str = "1,2,3"
    by: tuple[str, ...] = ()
    logged: tuple[str, ...] = ()
    radii: tuple[float, ...] = ()


def shown(*metrics: str) -> dict[str, str]:
    return {f"test/{metric}": "" for metric in metrics}


def recipe(name: str, published: dict[str, str], more: str = "", **options: object) -> dict[str, Study]:
    return {name: Study(f"experiment={name} {more}", published, **options)}


CODES = "model.first_stage={vqvae_fashion_mnist}"
CODEX = "(Safavi and Koutra)"
RECIPES = {
    **recipe("complex_codex_s", {"test/mrr": "0.473 (Chen et al. 2021)", "test/accuracy": f"0.836 {CODEX}"}),
    **recipe("complex_wn18rr", {"test/mrr": "0.488 (Chen et al. 2021)"}, seeds="2"),  # its size was chosen with seed 1
    **recipe("complex_fb15k237", {"test/mrr": "0.388 (Chen et al. 2021)"}, seeds=ONE),
    **recipe("distmult_codex_s", shown("mrr")),
    **recipe("rotate_codex_s", shown("mrr")),
    **recipe("tucker_codex_s", {"test/mrr": f"0.444 {CODEX}", "test/accuracy": f"0.840 {CODEX}"}),
    **recipe("transe_codex_s", {"test/mrr": f"0.354 {CODEX}", "test/accuracy": f"0.829 {CODEX}"}),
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
    **recipe("image_classifier_fashion_mnist", {"test/accuracy": "0.963 (WRN-28-10)"}),
    **recipe("private_fashion_mnist", {"test/accuracy": "0.860 (Tramèr and Boneh)", "test/epsilon": "3"}),
    **recipe("vqvae_fashion_mnist", shown("psnr", "feature_distance")),
    **recipe("vqgan_fashion_mnist", shown("psnr", "feature_distance"), seeds=ONE),
    **recipe("vq_transformer_fashion_mnist", shown("loss", "feature_distance"), CODES, seeds=ONE),
    **recipe("maskgit_fashion_mnist", shown("feature_distance", "class_agreement"), CODES, seeds=ONE),
    **recipe("bert_wikitext2", {"val/loss": "", "test/loss": ""}, seeds=ONE),
    # Its length was raised after a shorter recipe had been tested with seeds 1 and 2.
    **recipe("text_classifier_banking77", {"test/accuracy": "0.9435 (Vulić et al. 2021)"}, seeds="3"),
}

SMALL_NETWORK = "model=image_classifier data=fashion_mnist model.network=tanh model.width=16 data.batch_size=128"
SMALL_CLASSIFIER = f"{SMALL_NETWORK} trainer.max_steps=3000 trainer.val_check_interval=1000"
CERTIFIED = shown("certified/accuracy", "certified/abstained")
MEMORISING = tuple(f"{name}@{step}" for step in (200, 500, 1000) for name in ("label_noise/memorised", "val/accuracy"))
QUANTIZING = tuple(f"quantization/{name}@1000" for name in ("compression", "relative_error"))
SHORT_BERT = (
    "experiment=bert_wikitext2 model.layers=2 data.eval_blocks=1000 schedules.lr.warmup_steps=50 "
    "trainer.max_steps=400 trainer.val_check_interval=400"
)
BERT_PARTS = {
    "bert_adamw": "model.architecture=bert optimizer=adamw optimizer.lr=0.002",
    "bert_muon": "model.architecture=bert optimizer.lr=0.004",
    "modernbert_muon": "model.architecture=modernbert optimizer.lr=0.004",
}
ON_UMLS = {
    "umls": "",
    **{f"umls_{name}": f"callbacks=[default,{name}]" for name in ("ema", "quantization", "gradient_noise")},
    "umls_adahessian": "optimizer=adahessian optimizer.lr=0.1 optimizer.eps=0.001",
}
COMPARISONS = {
    **recipe("bert_banking77", shown("loss")),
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
    "label_noise": Study(
        f"{SMALL_NETWORK} callbacks=[default,label_noise] callbacks.label_noise.share=0.4 data.train_images=2000 "
        "trainer.max_steps=1000 trainer.val_check_interval=100",
        dict.fromkeys(MEMORISING, ""),
        logged=MEMORISING,
    ),
    "gaussian_noise": Study(
        f"{SMALL_CLASSIFIER} data.noise=gaussian data.noise_level=0.25", CERTIFIED, radii=(0, 0.25, 0.5)
    ),
    "discrete_noise": Study(
        f"{SMALL_CLASSIFIER} data.noise=discrete data.noise_level=0.2", CERTIFIED, radii=(0, 1, 2, 3)
    ),
    **{name: Study(f"{SHORT_BERT} {more}", shown("loss")) for name, more in BERT_PARTS.items()},
    **{
        name: Study(f"data=umls {more}", shown("mrr"), logged=QUANTIZING * ("quantization" in name))
        for name, more in ON_UMLS.items()
    },
}

# Each example's metric, and the one that it logs to compare with. They were written with seed 1.
EXAMPLES = {
    "hashing": ("precision", "projection_precision"),
    "count_vae": ("accuracy", "commonest_accuracy"),
    "optical": ("accuracy", "flat_mask_accuracy"),
    "nmf": ("loss", "planted_loss"),
    "hmc": ("log_density", "exact_log_density"),
    "potts": ("couplings_precision", "information_precision"),
    "diayn": ("accuracy", "chance"),
    "instances": ("dice", "dice_of_places"),
    "denoising": ("snr", "noisy_snr"),
    "emitters": ("error", "bound"),
    "mvit": ("accuracy", "accuracy_of_one_frame"),
}
GALLERY = {
    name: Study(f"--config-dir examples/{name} model={name}", shown(*metrics), seeds="2,3,4")
    for name, metrics in EXAMPLES.items()
}

# How far seeds differ in the runs of `make gpu-check`, which takes its tolerances from these.
SHORT_RUNS = {
    f"short_{name}": Study(
        f"model={name} {family.always} {'model.first_stage={short_vqvae}' * family.first_stage} "
        f"trainer.max_steps={STEPS} trainer.val_check_interval={STEPS // 3}",
        {family.metric: ""},
        seeds="1,2,3,4,5",
    )
    for name, family in FAMILIES.items()
}

STUDIES = RECIPES | COMPARISONS | GALLERY | SHORT_RUNS
