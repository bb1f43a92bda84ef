"""`make reproduce`: runs each recipe on seeds that had no part in choosing it, and prints ours beside the published.

Stop it at any time; it carries on where it was.
"""

import argparse
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from lehr.cli import main
from lehr.reports.finding import find_runs

PUBLISHED = {
    "complex_codex_s": {"test/mrr": "0.473 (Chen et al. 2021)", "test/accuracy": "0.836 (Safavi and Koutra 2020)"},
    "complex_wn18rr": {"test/mrr": "0.488 (Chen et al. 2021)"},
    "complex_fb15k237": {"test/mrr": "0.388 (Chen et al. 2021)"},
    "distmult_codex_s": {"test/mrr": "none"},
    "rotate_codex_s": {"test/mrr": "none"},
    "tucker_codex_s": {"test/mrr": "0.444 (Safavi and Koutra 2020)"},
    "transe_codex_s": {"test/mrr": "0.354 (Safavi and Koutra 2020)"},
    "transe_wn18rr": {"test/mrr": "0.228 (LibKGE)"},
    "transe_fb15k237": {"test/mrr": "0.313 (LibKGE)"},
    "trajectory_eth_ucy": {
        **{"test/min_ade": "0.21 (EqMotion)", "test/min_fde": "0.35 (EqMotion)"},
        **{"test/ade": "0.49 (EqMotion)", "test/fde": "1.03 (EqMotion)", "test/coverage_90": "none"},
    },
    "trajectory_sdd": {"test/min_ade_px": "7.43 (MART)", "test/min_fde_px": "11.82 (MART)"},
    "image_classifier_fashion_mnist": {"test/accuracy": "0.910 (LeNet)"},
    "private_fashion_mnist": {"test/accuracy": "0.860 (Tramèr and Boneh 2021)", "test/epsilon": "3"},
    "vqvae_fashion_mnist": dict.fromkeys(("test/psnr", "test/feature_distance"), "none"),
    "vqgan_fashion_mnist": dict.fromkeys(("test/psnr", "test/feature_distance"), "none"),
    "vq_transformer_fashion_mnist": dict.fromkeys(("test/loss", "test/feature_distance"), "none"),
    "maskgit_fashion_mnist": dict.fromkeys(("test/feature_distance", "test/class_agreement"), "none"),
    "bert_wikitext2": {"val/loss": "none", "test/loss": "none"},
    "text_classifier_banking77": {"test/accuracy": "0.937 (BERT, Casanueva et al. 2020)"},
}
SCENES = {"trajectory_eth_ucy": ["data.scene=eth,hotel,univ,zara1,zara2"]}


def summary(folder: Path, metric: str) -> str:
    """Mean and deviation over seeds, of each seed's mean over scenes."""
    by_seed = defaultdict(list)
    for run in find_runs([folder])[0]:
        by_seed[run.config["seed"]].append(run.metrics[metric])
    means = [statistics.fmean(values) for values in by_seed.values()]
    return f"{statistics.fmean(means):.4f}" + (f" ± {statistics.stdev(means):.4f}" if len(means) > 1 else "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="RECIPE or KEY=VALUE", help="by default, all recipes")
    parser.add_argument("--seeds", default="1,2,3")
    parser.add_argument("--out", type=Path, default=Path("runs/reproduce"))
    options = parser.parse_intermixed_args()
    recipes = [word for word in options.words if "=" not in word] or list(PUBLISHED)
    if unknown := set(recipes) - set(PUBLISHED):
        parser.error(f"no such recipe: {', '.join(unknown)}. Choose from {', '.join(PUBLISHED)}.")
    for recipe in recipes:
        shared = [f"experiment={recipe}", f"seed={options.seeds}", *(word for word in options.words if "=" in word)]
        if code := main(["train", "-m", *shared, *SCENES.get(recipe, ()), f"run_dir={options.out / recipe}"]):
            sys.exit(code)
    print(f"\n{'experiment=':<32}{'metric':<23}{'Lehr':<19}published")
    for recipe in recipes:
        for metric, published in PUBLISHED[recipe].items():
            print(f"{recipe:<32}{metric:<23}{summary(options.out / recipe, metric):<19}{published}")
