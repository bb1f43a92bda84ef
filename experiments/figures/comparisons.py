"""The tables that compare settings with each other, the gallery's, and that of the GPU check's tolerances."""

import statistics

from gpu.families import FAMILIES, over_seeds

from figures.cells import Rows, cell, effort, lines_of, one
from figures.recipes import judged
from figures.studies import BERT_PARTS, EXAMPLES, ON_UMLS, STUDIES


def bert_parts() -> Rows:
    yield ["Overrides", "Test loss", "Minutes"]
    for name, overrides in BERT_PARTS.items():
        yield [f"`{overrides}`", cell(line := one(name), "loss", 2), effort(line)[1]]


def few_labels() -> Rows:
    before, after = lines_of("text_classifier_few_shot")
    gains = {
        name: [new - old for old, new in zip(values, after["metrics"][name], strict=True)]
        for name, values in before["metrics"].items()
    }
    yield ["The encoder", "Test accuracy", "Macro F1"]
    lines = {"as published": before, "after further pre-training": after, "the gain, seed by seed": {"metrics": gains}}
    for what, line in lines.items():
        yield [what, cell(line, "accuracy", 1, percent=True), cell(line, "macro_f1")]


def on_umls() -> Rows:
    yield ["Overrides", "Test MRR", "Compression", "Relative error"]
    for name, overrides in ON_UMLS.items():
        logged = (cell(one(name), metric, 2, spread=False) for metric in STUDIES[name].logged)
        yield [f"`{overrides}`" if overrides else "none", cell(one(name), "mrr"), *logged]


def small_classifier() -> Rows:
    yield ["Added to that command", "Accuracy", "Negative log-likelihood", "Calibration error", "Disagreement"]
    for what, name, (accuracy, *others) in (
        ("nothing", "small_classifier", ("accuracy", "loss", "ece")),
        ("`callbacks=[default,prioritised]`", "prioritised", ("accuracy", "loss", "ece")),
        ("`callbacks=[default,ensemble]`", "ensemble", ("accuracy", "loss", "ece", "ensemble/disagreement")),
        ("one of its four members, as their mean", "ensemble", ("member/accuracy", "member/nll", "member/ece")),
    ):
        yield [what, cell(one(name), accuracy, 1, percent=True), *(cell(one(name), metric) for metric in others)]


def certified() -> Rows:
    yield ["Added to that command", "Abstained", "Radius", "Certified accuracy"]
    for name, norm in {"gaussian_noise": "L2", "discrete_noise": "L0"}.items():
        line, study = one(name), STUDIES[name]
        first = [f"`{' '.join(study.arguments.split()[-2:])}`", cell(line, "certified/abstained", 1, percent=True)]
        for radius in study.radii:
            accuracy = cell(line, f"certified/accuracy@{radius}", 0, percent=True)
            yield [*(["", ""] if radius else first), f"{radius} in {norm}", accuracy]


def label_noise() -> Rows:
    yield ["Step", "Wrong labels memorised, of 800", "Validation accuracy"]
    line = one("label_noise")
    for step in dict.fromkeys(name.partition("@")[2] for name in STUDIES["label_noise"].logged):
        yield [step, cell(line, f"label_noise/memorised@{step}", 0), cell(line, f"val/accuracy@{step}", 0, True)]


def pkeep() -> Rows:
    yield ["`pkeep`", "Nats a code", "Pixel Fréchet distance"]
    for line in lines_of("pkeep_study"):
        start, finish = line["setting"]
        what = f"{start:g}" if finish is None else f"from {start:g} to {finish:g}"
        yield [what, cell(line, "loss"), cell(line, "pixel_frechet_distance")]


def pkeep_few_images() -> Rows:
    yield ["`pkeep`", "Nats a code", "Feature distance", "Precision", "Recall", "Class agreement"]
    for line in (lines := lines_of("pkeep_few_images")):
        yield [f"{line['setting'][0]:g}", cell(line, "loss", 2), *judged(line)]
    yield ["counting", cell(lines[0], "baseline_loss", 2, spread=False)]


def kl_weight() -> Rows:
    yield ["The KL weight's schedule", "Classes in use, of 20", "Best-of-20 ADE", "Likeliest ADE"]
    for line in lines_of("kl_study"):
        schedule = line["setting"][0].rpartition(".")[2]
        yield [schedule, cell(line, "latent_perplexity", 1), cell(line, "min_ade"), cell(line, "ade")]


def gallery() -> Rows:
    yield ["Example", "`test/…`", "Result", "Beside `test/…`", "Its value", "Minutes"]
    for name, metrics in EXAMPLES.items():
        line, digits = one(name), {"nmf": 5, "hmc": 4, "denoising": 1}.get(name, 3)
        figures = (text for metric in metrics for text in (f"`{metric}`", cell(line, metric, digits)))
        yield [f"`{name}`", *figures, effort(line)[1]]


def seeds() -> Rows:
    yield ["Family", "Metric", "Mean", "Standard deviation"]
    for name, family in FAMILIES.items():
        values = over_seeds(name)
        mean, deviation = statistics.fmean(values), statistics.stdev(values)
        yield [f"`{name}`", f"`{family.metric}`", f"{mean:#.3g}", f"{deviation:#.2g}"]
