"""Mappings as overrides, sweeps and reports as functions, and dataframes."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lehr as library
from lehr.config import Catalog, compose
from lehr.config.mappings import as_arguments, as_grid
from lehr.config.overrides import Override
from lehr.errors import InputError
from lehr.sweeps.space import Space
from support import config, logged, record, write, write_graph

TEXT = st.text("a1 ,'\"\\[]{}()=:*$#.é\n-", max_size=8).filter(lambda text: "${" not in text)
VALUES = st.recursive(
    TEXT | st.sampled_from(["null", "true", "1e3", "inf", None, True, 3, -1e-5, 2.0]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "b.*", "c, d"]), inner),
    max_leaves=5,
)

pytestmark = pytest.mark.usefixtures("undrawn")


@given(st.lists(VALUES, min_size=1, max_size=1) | TEXT)
def test_a_mappings_value_is_read_back_as_it_is(value):
    (override,) = map(Override.parse, as_arguments([{"model": {"thing": value}}]))
    assert (override.key, repr(override.value), override.sweep) == ("model.thing", repr(value), None)


@pytest.mark.parametrize("name", ["a,b", "it's", '"q"', "'q'", "[1]", "null", "007", r"C:\new", "${x}", "a\\"])
def test_paths_and_choices_of_a_grid_keep_their_punctuation(name):
    assert compose(as_arguments([{"data": "triples", "data.path": Path(name)}]), Catalog())["data"]["path"] == name
    if "${" not in name:
        jobs = Space.of(as_grid({"logger.group": [name, "b"]}), Catalog()).grid()
        assert [Override.parse(job[0]).value for job in jobs] == [name, "b"]


def test_nested_and_dotted_mappings_mean_what_the_command_line_does():
    typed = ["data=umls", "model.dim=8", "optimizer.lr=0.01", "optimizer.betas=[0.8,0.9]", "seed=2", "~logger"]
    optimizer = {"lr": np.float64(0.01), "betas": (0.8, 0.9)}
    given = [{"data": "umls", "model.dim": np.int64(8), "optimizer": optimizer}, "seed=2", {"logger": None}]
    assert compose(as_arguments(given), Catalog()) == compose(typed, Catalog())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: library.train({"model.dim": object()}), "model.dim: a config holds"),
        (lambda: library.train({"a b": 1}), "'a b' is not a key"),
        (lambda: library.train(["seed=1"]), "not a list"),
        (lambda: library.train({"name": "${seed}"}), "cannot hold"),
        (lambda: library.sweep(grid={"seed": "012"}), "needs a list"),
        (lambda: library.report(["runs"]), "each folder"),
    ],
)
def test_what_a_config_cannot_hold_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.slow
def test_a_run_takes_mappings_and_gives_a_dataframe(tiny, monkeypatch):
    path = write_graph(Path("it's, a graph.tsv")).absolute()
    run = library.train(*tiny, {"data": {"path": path}, "run_dir": "a,b"}).resume({"trainer.max_steps": 16})
    assert (config("a,b")["data"]["path"], record("a,b")["step"]) == (str(path), 16)
    assert run.evaluate({"data.path": path})["test/mrr"] == pytest.approx(run.metrics["test/mrr"])
    frame = run.to_dataframe().set_index("step")
    assert type(run.history()) is list and frame.index.is_unique
    assert all(frame[name].dropna().to_dict() == logged("a,b", name) for name in ("val/mrr", "train/loss", "test/mrr"))
    monkeypatch.setitem(sys.modules, "pandas", None)
    for source in (run, library.report(run)):
        with pytest.raises(InputError, match="pip install pandas"):
            source.to_dataframe()


SCRIPT = """
import json, sys, lehr
print("began")
sweep = lehr.sweep(*sys.argv[1:], {"data.folds": 2}, grid={"model": {"dim": [4, 8]}, "data.fold": range(2)})
print(json.dumps([[run.path.name for run in runs] for runs in (sweep.runs, sweep.best)]))
"""


@pytest.mark.slow
def test_a_script_without_a_main_guard_cross_validates_and_reports(tiny, lehr):
    write("study.py", SCRIPT)
    done = subprocess.run([sys.executable, "study.py", *tiny], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count("began") == 1, done.stderr
    names, best = json.loads(done.stdout.splitlines()[-1])
    scores = np.array([record(f"run/{name}")["metrics"]["val/mrr"] for name in names]).reshape(2, 2).mean(1)
    assert best == names[2 * scores.argmax() :][:2]
    report = library.report("run")
    frame = report.to_dataframe()
    assert dict(zip(frame["model.dim"], frame["val/mrr mean"], strict=True)) == pytest.approx(
        {4: scores[0], 8: scores[1]}
    )
    assert json.loads(json.dumps(report.groups())) == lehr("report", "run", "--json").json()


@pytest.mark.slow
def test_a_sweep_of_a_notebooks_own_class_says_why_it_cannot_run():
    write("conf/model/own.yaml", "_target_: __main__.Own\n")
    with pytest.raises(InputError, match="Move the class into a module"):
        library.sweep({"model": "own"}, grid={"seed": [0, 1]}, config_dirs=["conf"])


def test_the_functions_are_not_hidden_by_subpackages():
    import lehr.reports.report
    import lehr.sweeps.training

    assert all(callable(getattr(lehr, name)) for name in lehr.__all__)
