"""A user's own models, and Lehr from Python."""

from pathlib import Path

import pytest

import lehr as library
from lehr.errors import InputError
from lehr.testing import check_contract
from support import ROOT, logged, record, write_graph

DISTMULT, CLASSIFIER = ROOT / "examples/distmult", ROOT / "examples/classifier"

pytestmark = pytest.mark.slow


def test_distmult_learns_and_needs_its_folder_to_be_opened(lehr):
    lehr("train", "model=distmult", "--config-dir", DISTMULT, "trainer.max_steps=100", "logger=none", "run_dir=run")
    assert record()["metrics"]["test/mrr"] > 0.3  # chance gives 0.004
    assert "--config-dir" in lehr.refuses("predict", "run", "head=France", "relation=capital")
    assert "--config-dir" in lehr.refuses("eval", "run", "--config-dir", ".")  # a run cannot vouch for its own code
    (best,) = lehr("predict", "run", "head=Spain", "relation=capital", "k=1", "-cd", DISTMULT, "--json").json()
    model = library.load("run", [DISTMULT]).model().requires_grad_(False)
    head, tail = (model.entities.weight[model.graph.entities.index(name)] for name in ("Spain", best["label"]))
    relation = model.relations.weight[model.graph.relations.index("capital")]
    assert best["score"] == pytest.approx(float((head * relation * tail).sum()), rel=1e-5)


def test_a_classifier_gets_checks_schedules_sweeps_and_reports(lehr):
    own = ["--config-dir", CLASSIFIER, "model=classifier"]
    assert "Did you mean model.width" in lehr.refuses("train", *own, "model.widht=3")
    assert "spirals" in lehr.refuses("train", *own, "data=umls")
    lehr(
        "train",
        "-m",
        *own,
        "seed=0,1",
        "schedule@schedules.label_smoothing=linear",
        "model.label_smoothing=0.2",
        "run_dir=run",
    )
    (group,) = lehr("report", "run", "--json").json()
    assert group["n"] == 2 and group["metrics"]["test/accuracy"]["mean"] > 0.9
    assert logged("run/000", "schedule/label_smoothing")[200] == pytest.approx(0.1)


def test_the_examples_meet_the_contract(tmp_path):
    graph = ["data=triples", f"data.path={write_graph(tmp_path / 'g.tsv')}", "data.batch_size=30"]
    check_contract(["model=distmult", *graph, "model.shared_negatives=false"], tmp_path / "a", [DISTMULT])
    check_contract(["model=classifier"], tmp_path / "b", [CLASSIFIER])


def test_a_callback_and_a_schedule_of_ones_own(lehr, tiny):
    for name, text in {
        "my_parts.py": "from lehr.callbacks import Callback\nfrom lehr.core import Schedule\n"
        "class Halving(Schedule):\n  def __init__(self, start: float): self.start = start\n"
        "  def __call__(self, step): return self.start / 2**step\n"
        "class Counter(Callback):\n  def measure(self): return {'train/examples': self.run.examples}\n",
        "conf/schedule/halving.yaml": "_target_: my_parts.Halving\nstart: ${base:}",
        "conf/callbacks/counter.yaml": "counter:\n  _target_: my_parts.Counter",
    }.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    lehr("train", *tiny, "-cd", "conf", "schedule@schedules.lr=halving", "callbacks=[default,counter]")
    assert logged(key="schedule/lr")[2] == 0.005 / 4 and logged(key="train/examples")[6] == 134 + 32


def test_the_python_interface_can_be_called_twice(lehr, tiny):
    first, second = library.train(*tiny), library.train(*tiny, "run_dir=other", "logger=wandb")
    assert first.metrics == second.metrics == record()["metrics"] and first.history() == logged()
    run = library.load("run")
    assert (
        run.predict(head="e1", relation="r0", k=3)
        == lehr("predict", "run", "head=e1", "relation=r0", "k=3", "--json").json()
    )
    assert run.evaluate()["test/mrr"] == run.metrics["test/mrr"] and run.model().entities.weight.shape == (24, 8)
    assert run.resume("trainer.max_steps=14").config["trainer"]["max_steps"] == 14 and run.status == "finished"
    assert Path("out/entities.npy").absolute() in run.export("out")
    with pytest.raises(InputError, match="Did you mean head"):
        run.predict(haed="e1", relation="r0")
