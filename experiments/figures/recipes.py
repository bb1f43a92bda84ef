"""The tables of the recipes. A row in italics is a published figure of another model."""

from figures.cells import Rows, cell, effort, lines_of, one, pooled
from figures.results import Line
from figures.studies import RECIPES

EFFORT = ("Seeds", "Minutes")


def graphs() -> Rows:
    theirs = "The same model, published"
    yield ["`experiment=`", "Test MRR", theirs, "Most frequent answers", "Test accuracy", theirs, *EFFORT]
    for data, ahead in {
        "fb15k237": ["*NBFNet (Zhu et al. 2021)*", "*0.415*"],
        "wn18rr": ["*NBFNet*", "*0.551*"],
        "codex_s": ["*RESCAL (Safavi and Koutra)*", "", "", "", "*0.843*"],
    }.items():
        for name in (name for name in RECIPES if name.endswith(data)):
            line, published = one(name), RECIPES[name].published
            ranking = cell(line, "mrr", 4), published["test/mrr"], cell(line, "baseline_mrr", spread=False)
            yield [f"`{name}`", *ranking, cell(line, "accuracy"), published.get("test/accuracy", ""), *effort(line)]
        yield ahead


def errors(line: Line, kind: str, digits: int = 3, unit: str = "", spread: bool = False) -> str:
    return " / ".join(cell(line, f"{kind}{error}{unit}", digits, spread=spread) for error in ("ade", "fde"))


def shares(line: Line, *metrics: str) -> str:
    return ", ".join(cell(line, metric, 0, percent=True, spread=False) for metric in metrics)


def eth_ucy() -> Rows:
    yield [
        *("`data.scene=`", "Best of 20", "Likeliest", "Constant velocity", "In the 50% and 90% regions"),
        *("Misses", "Collisions", "EqMotion's best of 20", "Minutes"),
    ]
    scenes = lines_of("trajectory_eth_ucy")
    eqmotion = ["0.40 / 0.61", "0.12 / 0.18", "0.23 / 0.43", "0.18 / 0.32", "0.13 / 0.23", "0.21 / 0.35"]
    for line, theirs in zip([*scenes, pooled(scenes)], eqmotion, strict=True):
        is_mean = not line["setting"]
        yield [
            "mean" if is_mean else f"`{line['setting'][0]}`",
            *(errors(line, "min_", spread=is_mean), errors(line, "", spread=is_mean)),
            *(errors(line, "constant_velocity_"), shares(line, "coverage_50", "coverage_90")),
            *(shares(line, "miss_rate"), shares(line, "collision_rate"), theirs, "" if is_mean else effort(line)[1]),
        ]
    yield ["*EqMotion*", "", "*0.49 / 1.03*"]
    yield ["*LMTrajectory*", "", "*0.477 / 0.880*"]
    yield ["*DDTA*", "*0.19 / 0.32*"]
    yield ["*NSP (Yue et al. 2022)*", "*0.17 / 0.24*"]


def sdd() -> Rows:
    line = one("trajectory_sdd")
    yield ["Stanford Drone", "Pixels", "Metres", "In the 90% region", "Minutes"]
    best = errors(line, "min_", 2, "_px", spread=True), errors(line, "min_")
    yield ["Best of 20", *best, shares(line, "coverage_90"), effort(line)[1]]
    yield ["Likeliest", errors(line, "", 2, "_px", spread=True), errors(line, "")]
    yield ["Constant velocity", errors(line, "constant_velocity_", 2, "_px"), errors(line, "constant_velocity_")]
    yield ["*MART's best of 20*", "*7.43 / 11.82*"]
    yield ["*NSP's best of 20*", "*6.52 / 10.61*"]


def classifier(name: str, title: str) -> Rows:
    line = one(name)
    yield [title, "Test accuracy", "Macro F1", "Calibration error", *EFFORT]
    yield [f"`{name}`", cell(line, "accuracy", 1, True), cell(line, "macro_f1"), cell(line, "ece"), *effort(line)]
    baseline = cell(line, "baseline_accuracy", 1, True, spread=False), cell(line, "baseline_macro_f1", spread=False)
    yield ["The commonest label", *baseline]


def banking77() -> Rows:
    yield from classifier("text_classifier_banking77", "BANKING77")
    yield ["*BERT-base (Casanueva et al. 2020, as others quote it)*", "*93.7%*"]
    yield ["*ConvFiT (Vulić et al. 2021, as others quote it)*", "*94.35%*"]


def wikitext2() -> Rows:
    line = one("bert_wikitext2")
    yield ["WikiText-2", "Validation loss", "Test loss", "Test accuracy", *EFFORT]
    losses = cell(line, "val/loss", 2), cell(line, "loss", 2)
    yield ["`bert_wikitext2`", *losses, cell(line, "accuracy", 0, True), *effort(line)]
    yield ["A predictor without context", "", cell(line, "baseline_loss", 2), cell(line, "baseline_accuracy", 0, True)]


def garments() -> Rows:
    yield from classifier("image_classifier_fashion_mnist", "Fashion-MNIST")
    yield ["*WRN-28-10 with random erasing, in the data set's own table*", "*96.3%*"]


def generators() -> Rows:
    yield ["`experiment=`", "Its own measure", "Feature distance", "Precision", "Recall", "Class agreement", *EFFORT]
    for model, measure in {
        "vqvae": "PSNR {psnr} dB",
        "vqgan": "PSNR {psnr} dB",
        "vq_transformer": "{loss} nats a code, against {baseline_loss} by counting",
        "maskgit": "at most {loss} nats a code",
    }.items():
        line = one(name := f"{model}_fashion_mnist")
        own = measure.format_map({metric: cell(line, metric, 2) for metric in ("psnr", "loss", "baseline_loss")})
        yield [f"`{name}`", own, *judged(line), *effort(line)]
    yield ["The real images", "", "", "", "", cell(one("vqvae_fashion_mnist"), "real_class_agreement", 2)]


def judged(line: Line) -> list[str]:
    others = ("feature_precision", "feature_recall", "class_agreement")
    return [cell(line, "feature_distance", 0), *(cell(line, metric, 2) for metric in others)]


def privacy() -> Rows:
    line = one("private_fashion_mnist")
    yield ["Fashion-MNIST", "Test accuracy", "ε at δ = 1e-5", *EFFORT]
    spent = cell(line, "epsilon", spread=False)
    yield ["`private_fashion_mnist`", cell(line, "accuracy", 1, True), spent, *effort(line)]
    yield ["*The same network (Tramèr and Boneh 2021)*", "*86.0%*", "*3*"]
    yield ["*Their linear model on ScatterNet features*", "*89.7%*", "*3*"]
