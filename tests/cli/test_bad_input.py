import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT

pytestmark = pytest.mark.usefixtures("undrawn")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("model=trance", "model=transe"),
        ("data=fb15k", "data=fb15k237"),
        ("experiment=transe_umsl", "experiment=transe_umls"),
        ("callbacks=[default,early]", "early_stopping"),
        ("modle=transe", "Did you mean model"),
        ("+sede=3", "Did you mean seed"),
        ("optimizer.lrr=1", "Did you mean optimizer.lr"),
        ("+model.dimm=3", "Did you mean model.dim"),
        ("trainer.max_step=3", "Did you mean trainer.max_steps"),
        ("optimizer=sgd optimizer.betas=[0.5,0.5]", "optimizer.betas"),
        ("model.dim=abc", "model.dim=abc"),
        ("model.dim=1.5", "model.dim=1.5"),
        ("model.dim=true", "model.dim=true"),
        ("model.dim=null", "model.dim=null"),
        ("model.dim=-4", "model.dim=-4: it must be greater than 0"),
        ("model.negatives=0", "model.negatives=0"),
        ("model.p=3", "1 or 2"),
        ("model.loss=hinge", "self_adversarial"),
        ("model.dim.x=3", "model.dim"),
        ("data.batch_size=0", "data.batch_size=0"),
        ("optimizer.lr=inf", "finite"),
        ("optimizer.lr=-1", "optimizer.lr"),
        ("optimizer=sgd optimizer.nesterov=true", "momentum"),
        ("model.sparse=true optimizer=adamw", "sparse updates"),
        ("seed=-1", "seed"),
        ("data=triples", "data.path"),
        ("data=triples data.path=nowhere.tsv", "nowhere.tsv"),
        ("data.path=x.tsv", "data=triples"),
        ("monitor.metric=val/mmr", "val/mrr"),
        ("monitor.metric=test/mrr", "validation"),
        ("trainer.max_steps=3 trainer.max_epochs=2", "not both"),
        ("trainer.num_nodes=2", "torchrun"),
        ("schedule=linear", "schedule@schedules.lr=linear"),
        ("schedule@schedules.pkeep=linear", "lr, margin, temperature"),
        ("schedule@schedules.temperature=linear", "reaches model.temperature=0"),
        ("schedules.margin.start=1", "no schedule is chosen"),
        ("model.dim=${nothing}", "nothing"),
        ("model._target_=os.system", "no config file names"),
        ("hydra.run.dri=x", "hydra.run.dri"),
        ("transe", "KEY=VALUE"),
        ("--dim 3", "--dim"),
        ("--config-dir nowhere", "nowhere"),
    ],
)
def test_bad_input_is_refused_before_any_work(lehr, arguments, expected):
    assert expected in lehr.refuses("train", *arguments.split())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("model: {dimm: 3}", "Did you mean model.dim"),
        ("trainr: {max_steps: 3}", "Did you mean trainer"),
        ("defaults:\n  - override /data: umsl", "data=umls"),
        ("model: [unclosed", "x.yaml"),
    ],
)
def test_a_faulty_preset_is_refused(lehr, text, expected):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/x.yaml").write_text(f"# @package _global_\n{text}\n")
    assert expected in lehr.refuses("train", "--config-dir", "mine", "experiment=x")


def test_a_folder_of_other_files_is_not_written_to(lehr, tiny):
    Path("run").mkdir()
    Path("run/config.yaml").write_text("precious")
    assert "not a run's folder" in lehr.refuses("train", *tiny)
    assert [path.read_text() for path in Path("run").iterdir()] == ["precious"]


@pytest.mark.parametrize("command", ["resume", "eval", "predict", "export"])
def test_commands_need_a_run(lehr, command):
    assert "no such run folder" in lehr.refuses(command, "nowhere")
    assert "no run.json" in lehr.refuses(command, ".")
    assert "name a run's folder" in lehr.refuses(command)


def test_help_lists_the_groups_and_presets(lehr):
    assert all(word in lehr("train", "--help").out for word in ("transe_umls", "fb15k237", "cyclical", "tensorboard"))
    assert all(word in lehr("--help").out for word in ("train", "resume", "eval", "predict", "export"))
    assert "Did you mean train" in lehr.refuses("trian")


@pytest.mark.parametrize("argument", ["--help", "model=trance", "--cfg"])
def test_help_and_simple_mistakes_do_not_import_torch(argument):
    command = [sys.executable, "-X", "importtime", ROOT / "train.py", argument]
    imports = subprocess.run(command, capture_output=True, text=True).stderr
    assert "lehr.cli" in imports and "torch" not in imports
