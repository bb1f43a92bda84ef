import math
import shutil

import numpy as np
import pytest
from scipy import stats

from lehr.reports.estimates import Summary
from reports.written import write_run

DICE = np.random.default_rng(0)
BY_FOLD = np.array([0.3, 0.5, 0.4, 0.6])[:, None]
GOOD, WORSE = (BY_FOLD + lead + DICE.normal(0, 0.002, (4, 2)) for lead in (0.02, 0))
"""(fold, seed). The folds differ by far more than the settings do."""


def write_folds(name, scores, *arguments, data="d", first_seed=0):
    for (fold, seed), value in np.ndenumerate(scores):
        own = ["data.folds=4", f"data.fold={fold}", f"seed={first_seed + seed}", f"data.path=/{data}", *arguments]
        write_run(f"runs/{name}/{fold}-{seed}", own, float(value), fingerprint=f"{data}{fold}")


def corrected(values, folds=4):
    """Nadeau and Bengio's interval and p."""
    error, freedom = math.sqrt((1 / len(values) + 1 / (folds - 1)) * np.var(values, ddof=1)), len(values) - 1
    return stats.t.interval(0.95, freedom, np.mean(values), error), 2 * stats.t.sf(
        abs(np.mean(values)) / error, freedom
    )


def test_folds_are_pooled_and_pairs_show_a_lead_that_the_intervals_hide(lehr):
    write_folds("good", GOOD, "model.dim=1")
    write_folds("worse", WORSE, "model.dim=2")
    best, other = lehr("report", "runs", "--json").json()
    assert (best["config"], best["n"], best["folds"]) == ({"model.dim": 1}, 8, [0, 0, 1, 1, 2, 2, 3, 3])
    summary, means = best["metrics"]["val/mrr"], GOOD.mean(1)
    assert (summary["n"], summary["mean"], summary["std"]) == pytest.approx((4, means.mean(), stats.tstd(means)))
    assert summary["ci95"] == pytest.approx(corrected(means)[0])
    assert summary["ci95"][0] < WORSE.mean() and best["best_run"] is None
    gap, (interval, p) = other["against_best"]["val/mrr"], corrected((WORSE - GOOD).mean(1))
    assert [*gap["ci95"], gap["p"], gap["n"]] == pytest.approx([*interval, p, 4]) and gap["unmatched"] == []
    assert f"is ahead of the next (corrected t-test paired by fold and seed, p = {p:.2g})" in lehr("report", "runs").out


def test_runs_without_a_partner_are_named_and_a_missing_fold_does_not_win(lehr):
    write_folds("good", GOOD, "model.dim=1")
    write_folds("worse", WORSE, "model.dim=2")
    for name in ("0-0", "0-1", "2-1"):  # without the hardest fold, its mean is the higher
        shutil.rmtree(f"runs/worse/{name}")
    lucky, other = lehr("report", "runs", "--json").json()
    assert lucky["metrics"]["val/mrr"]["mean"] == pytest.approx(
        np.mean([WORSE[1].mean(), WORSE[2, 0], WORSE[3].mean()])
    )
    gaps, found = GOOD - WORSE, other["against_best"]["val/mrr"]
    assert found["p"] == pytest.approx(corrected([gaps[1].mean(), gaps[2, 0], gaps[3].mean()])[1])
    assert found["unmatched"] == ["runs/good/0-0", "runs/good/0-1", "runs/good/2-1"]
    for form in ([], ["--latex"], ["--markdown"]):
        out = lehr("report", "runs", *form).out
        assert all(text in out for text in ("where they pair, behind", "not all have the same folds", "lacks fold 0"))
        assert "model.dim=1: runs/good/{0-0,0-1,2-1}" in out


def test_folds_pair_even_if_their_seeds_do_not(lehr):
    write_folds("good", GOOD, "model.dim=1")
    write_folds("worse", WORSE, "model.dim=2", first_seed=7)
    gap = lehr("report", "runs", "--json").json()[1]["against_best"]["val/mrr"]
    assert gap["test"] == "corrected t-test paired by fold"
    assert gap["p"] == pytest.approx(corrected((WORSE - GOOD).mean(1))[1])


def test_folds_of_other_or_changed_data_are_not_pooled_but_those_of_moved_data_are(lehr):
    write_folds("one", GOOD[:, :1])
    write_folds("other", GOOD[:, :1], data="e")
    write_folds("moved", GOOD[:, :1], "data.path=/elsewhere", first_seed=1)
    write_run("runs/whole", ["data.path=/d"], 0.5)
    assert sorted(group["n"] for group in lehr("report", "runs", "--json").json()) == [1, 4, 8]
    write_run("runs/other/new", ["data.folds=4", "data.fold=0", "data.path=/e", "seed=5"], 0.5, fingerprint="edited")
    assert [group["n"] for group in lehr("report", "runs/other", "--json").json()] == [1] * 5
    assert "The data has changed" in lehr("report", "runs/other").out


def test_seeds_pair_where_they_can_and_otherwise_welch_decides(lehr):
    best, paired, apart = [0.5, 0.6, 0.7, 0.65], [0.48, 0.59, 0.66], [0.3, 0.45]
    for dim, (values, first) in enumerate([(best, 0), (paired, 0), (apart, 10)]):
        for seed, value in enumerate(values, first):
            write_run(f"runs/{dim}/{seed}", [f"model.dim={dim}", f"seed={seed}"], value)
    _, *others = (group["against_best"].get("val/mrr") for group in lehr("report", "runs", "--json").json())
    peers = stats.ttest_rel(paired, best[:3]), stats.ttest_ind(apart, best, equal_var=False)
    for found, peer in zip(others, peers, strict=True):
        assert [found["p"], *found["ci95"]] == pytest.approx([peer.pvalue, *peer.confidence_interval()])
    assert [(found["n"], found["unmatched"]) for found in others] == [(3, ["runs/0/3"]), (None, [])]


def test_a_run_without_a_finite_value_is_named(lehr):
    for seed in range(3):
        write_run(f"runs/{seed}", [f"seed={seed}"], 0.5, metrics={"test/mrr": None} if seed == 1 else {})
    assert "Left out of test/mrr, for want of a finite value: runs/1" in lehr("report", "runs").out


def test_the_corrected_interval_covers_where_folds_are_correlated_and_the_plain_one_does_not():
    """The correction is exact for a correlation of 1/K."""
    dice = np.random.default_rng(1)
    draws = math.sqrt(0.2) * dice.normal(size=(4000, 1)) + math.sqrt(0.8) * dice.normal(size=(4000, 5))
    covered = [np.mean([math.prod(Summary.of(row, folds).ci95) < 0 for row in draws.tolist()]) for folds in (5, None)]
    assert covered[0] == pytest.approx(0.95, abs=0.012) and covered[1] < 0.9
