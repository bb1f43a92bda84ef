"""A project in the shape of lightning-hydra-template, under `lehr train`."""

import os
import shutil
import subprocess
import sys
import zipfile
from collections import defaultdict
from pathlib import Path

import pytest
import torch
import yaml
from omegaconf import OmegaConf

import lehr as api
from lehr import credentials
from lehr.testing import Crash, assert_same_run, stopping_at
from lehr.training.checkpointing import RunCheckpoints
from support import LEHR, ROOT, checkpoint, config, logged, record, wait_for, write

CONFIGS = ["--config-dir", "configs"]
SHORT = [*CONFIGS, "trainer.max_epochs=3", "data.count=300"]
TOKEN = "tok-4f9c81d2e7ab"

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    shutil.copytree(
        ROOT / "examples/hydra_project", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("logs")
    )
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(credentials, "_in_use", {})
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "src"]:
        del sys.modules[name]


def own_script(*arguments, **options):
    return subprocess.run([sys.executable, "src/train.py", *arguments], capture_output=True, text=True, **options)


def test_it_trains_and_tests_where_its_own_config_says(lehr):
    result = lehr("train", *CONFIGS)
    (run,) = Path("logs/train/runs").iterdir()
    assert record(run)["metrics"]["test/acc"] > 0.85  # chance is a third
    assert record(run)["metrics"]["val/acc"] == max(logged(run, "val/acc").values())
    assert "Drew 1500 points" in result.err and "Drew 1500 points" in (run / "train.log").read_text()
    assert "does not act on extras." in result.err and f"seed={config(run)['seed']}" in result.err
    assert config(run)["project"]["tags"] == ["dev"] and (run / "csv/version_0/metrics.csv").exists()
    assert "${paths.output_dir}" in (run / ".hydra/config.yaml").read_text()
    assert lehr("eval", run, *CONFIGS, "--json").json()["test/acc"] == record(run)["metrics"]["test/acc"]
    assert "--config-dir" in lehr.refuses("eval", run)


def test_it_gives_the_weights_that_its_own_script_gives_with_exact_resume(lehr):
    arguments = ["experiment=wide", "trainer.max_epochs=3", "callbacks=lehr", "logger=lehr"]
    assert own_script(*arguments, "hydra.run.dir=theirs").returncode == 0
    assert "logger.wandb" in lehr("train", *CONFIGS, *arguments, "hydra.run.dir=run").err
    theirs = torch.load("theirs/resume/latest.ckpt", weights_only=True)["state_dict"]
    torch.testing.assert_close(checkpoint()["state_dict"], theirs, rtol=0, atol=0)
    assert record()["metrics"]["test/acc"] == record("theirs")["metrics"]["test/acc"]


def test_what_a_model_checkpoint_saved_just_before_a_crash_is_not_left_over(lehr, monkeypatch):
    arguments = [*CONFIGS, "trainer.max_epochs=4", "data.count=600", "seed=0"]
    lehr("train", *arguments, "run_dir=alone")
    write = RunCheckpoints.write

    def crashing(self, trainer, checkpoint):
        if Path("run/checkpoints/model_checkpoint/epoch_001.ckpt").exists():
            raise Crash
        write(self, trainer, checkpoint)

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(RunCheckpoints, "write", crashing)
        lehr("train", *arguments, "run_dir=run")
    Path("run/checkpoints/model_checkpoint/mine.ckpt").touch()
    lehr("resume", "run", *CONFIGS)
    alone, run = ({path.name for path in Path(run).glob("checkpoints/model_checkpoint/*")} for run in ("alone", "run"))
    assert run == alone | {"mine.ckpt"}


def test_a_killed_run_is_moved_with_its_project_and_resumes_bit_for_bit(lehr, tmp_path_factory, monkeypatch):
    arguments = [*CONFIGS, "trainer.max_epochs=30", "data.count=600"]
    process = subprocess.Popen([*LEHR, "train", *arguments, "hydra.run.dir=logs/first"])
    wait_for(Path("logs/first/checkpoints/previous.ckpt").exists)
    process.kill()
    process.wait()
    assert record("logs/first")["status"] == "running"
    old = Path.cwd()
    monkeypatch.chdir(shutil.move(old, tmp_path_factory.mktemp("else where")))
    Path("logs/first").rename("run")
    assert "dirpath has changed" not in lehr("resume", "run", *CONFIGS).err
    lehr("train", *arguments, f"seed={config()['seed']}", "run_dir=alone")
    assert_same_run(Path("alone"), Path("run"))
    kept = [
        sorted(path.name for path in Path(run, "checkpoints/model_checkpoint").iterdir()) for run in ("run", "alone")
    ]
    assert kept[0] == kept[1] and not old.exists() and not Path("logs/first").exists()


def test_the_same_command_keeps_the_seed_and_the_time_that_it_began_with(lehr):
    arguments = [*SHORT, "run_dir=run", "callbacks.model_checkpoint.filename=${now:%S%f}"]
    with stopping_at(4):
        api.train(*arguments[2:], config_dirs=["configs"])
    first = config()
    assert "Resuming" in lehr("train", *arguments).err and config() == first
    lehr("train", *SHORT, "run_dir=other")
    assert config("other")["seed"] != first["seed"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("model.net.widht=8", "Did you mean model.net.width?"),
        ("+model.optimizer.learning_rate=1", "model.optimizer.learning_rate: no such key"),
        ("+trainer.max_epoch=1", "trainer.max_epochs"),
        ("callbacks.erly_stopping.patience=1", "callbacks.early_stopping"),
        ("sede=3", "Did you mean seed?"),
        ("~model.nothing", "no such key"),
        ("experiment=wider", "experiment=wide"),
        ("logger=tensorboard", "csv"),
        ("model.net._target_=src.models.classifier.nn.init.os.system", "no config file names"),
        ("data.count=${oc.env:NOT_SET}", "NOT_SET"),
        ("data.count=${eval:1}", "hydra_plugins"),
        ("test=maybe", "true or false"),
        ("ckpt_path=nowhere.ckpt", "no such file"),
        ("--config-name trian", "Did you mean train?"),
        ("hparams_search=optuna optimized_metric=test/acc", "test data"),
        ("hparams_search=optuna optimized_metric=val/acc hydra.sweeper.direction=minimize", "max of val/acc"),
        ("hparams_search=optuna +hydra.sweeper.n_trails=3", "hydra.sweeper.n_trials"),
        ("-m seed=1,2 hydra.sweep.subdir=same", "one folder"),
        ("-m seed=1,2 trainer.precision=17", "17"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_folder(lehr, arguments, expected):
    assert expected in lehr.refuses("train", *CONFIGS, *arguments.split())
    assert not Path("logs").exists()


def test_its_own_keys_are_its_own(lehr):
    own = "name: my run\noptimizer: adam\nmonitor: val/acc\nsweep: false\n"
    own += "needed: ???\nscratch: ${oc.env:NOT_SET}\nwidth: 9"
    write("configs/local/default.yaml", f"# @package _global_\n{own}\nmodel:\n  net:\n    width: ${{width}}")
    result = lehr("train", *SHORT, "run_dir=run", "+note=hello", "width=7", "~trainer.min_epochs", "~logger")
    assert config()["model"]["net"]["width"] == 7 and "min_epochs" not in config()["trainer"]
    assert config()["project"].items() >= {"name": "my run", "optimizer": "adam", "note": "hello"}.items()
    assert "note" in result.err and "width" not in result.err and not Path("run/csv").exists()


@pytest.mark.parametrize(("preset", "steps"), [("default", 15), ("fdr", 1)])
def test_debug_presets(lehr, preset, steps):
    lehr("train", *CONFIGS, f"debug={preset}")
    (run,) = Path("logs/debug/runs").iterdir()
    assert record(run)["step"] == steps and "test/acc" in record(run)["metrics"]


def test_train_test_and_ckpt_path(lehr):
    lehr("train", *SHORT, "seed=1", "run_dir=first", "test=false")
    assert not logged("first", "test/acc")
    lehr("train", *SHORT, "seed=1", "trainer.max_epochs=5", "run_dir=whole")
    start = "ckpt_path=first/checkpoints/last.ckpt"
    lehr("train", *SHORT, "seed=1", "trainer.max_epochs=5", start, "run_dir=run")
    torch.testing.assert_close(checkpoint()["state_dict"], checkpoint("whole")["state_dict"], rtol=0, atol=0)
    assert "train=false" in lehr("train", *SHORT, start, "run_dir=done", code=2).err
    write("configs/eval.yaml", "defaults: [_self_, data: spirals, model: classifier]\nckpt_path: ???\n")
    best = "ckpt_path=whole/checkpoints/best.ckpt"
    for run, arguments in (("a", ["train=false"]), ("b", ["--config-name", "eval.yaml"])):
        lehr("train", *CONFIGS, "data.count=300", *arguments, best, f"run_dir={run}")
        assert (
            record(run)["step"] == 0 and record(run)["metrics"]["test/loss"] == record("whole")["metrics"]["test/loss"]
        )


def test_testing_a_checkpoint_needs_only_the_test_data(lehr):
    lehr("train", *SHORT, "run_dir=first")
    assert Path("first/csv/version_0/metrics.csv").read_text().splitlines()[-1].split(",")[1] != "0"  # its step
    write(
        "src/data/held.py",
        "from src.data.spirals import Spirals\nclass Held(Spirals):\n  def setup(self, stage):\n"
        "    assert stage == 'test'\n    super().setup(stage)\n",
    )
    lehr(
        "train",
        *SHORT,
        "data._target_=src.data.held.Held",
        "train=false",
        "ckpt_path=first/checkpoints/best.ckpt",
        "run_dir=run",
    )
    assert record()["metrics"] == {name: record("first")["metrics"][name] for name in ("test/loss", "test/acc")}


def test_an_ordinary_value_from_the_environment_is_stored_and_a_credential_spoils_no_other(lehr, monkeypatch):
    monkeypatch.setenv("DATASET", "imagenet_subset_a")
    monkeypatch.setenv("DB_PASSWORD", "classifier")
    lehr("train", *SHORT, "run_dir=run", "logger.csv.name=${oc.env:DATASET}", "+access=${oc.env:DB_PASSWORD}")
    assert (
        config()["logger"]["csv"]["name"] == "imagenet_subset_a"
        and config()["project"]["access"] == "<env DB_PASSWORD>"
    )
    assert config()["model"]["_target_"] == "src.models.classifier.Classifier"


def test_a_checkpoint_of_its_own_script_is_taken_as_data(lehr):
    assert own_script(*SHORT[2:], "hydra.run.dir=theirs", "callbacks.model_checkpoint.monitor=epoch").returncode == 0
    theirs = torch.load(path := "theirs/checkpoints/last.ckpt", weights_only=False)

    class Trap:
        def __reduce__(self):
            return open, ("sprung", "w")

    objects = {
        "trap": Trap(),
        "net": torch.nn.Linear(1, 1),
        "config": OmegaConf.create({"a": [1]}),
        "counts": defaultdict(int, a=1),
    }
    torch.save(theirs | {"hyper_parameters": dict(theirs["hyper_parameters"]) | objects}, path)
    lehr("train", *SHORT, "trainer.max_epochs=4", f"ckpt_path={path}", "run_dir=run")
    assert list(logged(key="val/acc")) == [12] and not Path("sprung").exists()


HUB = """
import logging, os
from hydra.core.hydra_config import HydraConfig
from src.models.classifier import Classifier, Perceptron

class Net(Perceptron):
    def __init__(self, classes, width, access=None):
        super().__init__(classes, width)
        self.access = access

class Fetching(Classifier):
    def __init__(self, net, optimizer, scheduler, url=None, pretrained=True, fails=False):
        super().__init__(net, optimizer, scheduler)
        self.save_hyperparameters()
        assert pretrained is False and net.access == os.environ["HUB"] and url.endswith(os.environ["HUB_API_KEY"])
        open(HydraConfig.get().runtime.output_dir + "/made.txt", "w").close()
        logging.getLogger(__name__).info("fetching %s", url)

    def on_train_epoch_end(self):
        if self.hparams.fails:
            raise PermissionError(f"refused: {self.hparams.url}")
"""


def test_a_credential_is_never_stored_printed_or_uploaded(lehr, monkeypatch):
    write("src/models/hub.py", HUB)
    write(".env", f"HUB_API_KEY={TOKEN}\n")
    monkeypatch.setenv("HUB", other := "Zq83hhd0aa71bbXy")
    write(
        "configs/experiment/hub.yaml",
        "# @package _global_\nupload_key: ${oc.env:HUB_API_KEY}\nmodel:\n  _target_: src.models.hub.Fetching\n"
        "  url: https://hub.example/?key=${upload_key}\n"
        "  net:\n    _target_: src.models.hub.Net\n    access: ${oc.env:HUB}",
    )
    arguments = [*SHORT, "experiment=hub", "model.pretrained=false", "logger=[csv,wandb]"]
    with stopping_at(4):
        lehr("train", *arguments, "run_dir=logs/run", code=143)
    results = [
        lehr("resume", "logs/run", *CONFIGS),
        lehr("eval", "logs/run", *CONFIGS),
        lehr("train", *arguments, "model.fails=true", "run_dir=logs/failed", code=1),
        lehr("train", "-m", *arguments, "model.fails=true,false", "run_dir=logs/sweep", code=1),
        lehr("report", "logs", "--html", "logs/report.html"),
        *(lehr("train", *arguments, *flags.split()) for flags in ("--cfg", "--cfg all --resolve", "--info")),
    ]
    assert "refused: https://hub.example/?key=<env HUB_API_KEY>" in results[2].err
    uploads = f"offline-run-*-{record('logs/run')['id']}*/*.wandb"
    wait_for(
        lambda: any(b"<env HUB_API_KEY>" in path.read_bytes() for path in Path("logs/run/wandb").glob(uploads)), 30
    )
    files = [path for path in Path("logs").rglob("*") if path.is_file()]
    assert sum(zipfile.is_zipfile(path) for path in files) > 5 and Path("logs/run/made.txt") in files
    for secret in (TOKEN, other):
        assert not [result for result in results if secret in result.out + result.err]
        assert not [path for path in files if secret.encode() in path.read_bytes()]

    monkeypatch.delenv("HUB")
    assert "HUB, which is not set" in lehr.refuses("eval", "logs/run", *CONFIGS)
    stored = Path("logs/run/config.yaml")
    stored.write_text(stored.read_text().replace("<env HUB>", "<env HOME>"))
    for path in Path("logs/run/checkpoints").glob("*.ckpt"):  # without their own config, which would overrule the file
        torch.save(torch.load(path, weights_only=False), path)
    assert "may not ask for" in lehr.refuses("eval", "logs/run", *CONFIGS)


def test_hydras_job_settings_and_a_trainer_of_its_own(lehr):
    write(
        "src/loop.py",
        "import os, lightning\nclass Loop(lightning.Trainer):\n  def __init__(self, mark, **options):\n"
        "    super().__init__(**options)\n"
        "    os.environ.get('MARK') and open(os.environ['MARK'] + mark, 'w').close()\n",
    )
    loop = ["trainer._target_=src.loop.Loop", "trainer.mark=b", "+hydra.job.env_set.MARK=a", "hydra.job.chdir=true"]
    lehr("train", *SHORT, *loop, "hydra.run.dir=run")
    assert Path("run/ab").exists() and "MARK" not in os.environ and Path("configs").exists()


def test_runs_are_averaged_and_their_configs_name_no_files_to_write(lehr):
    lehr("train", *SHORT, "run_dir=run")
    stored = config()
    Path("run/config.yaml").write_text(yaml.safe_dump(stored | {"hydra": stored["hydra"] | {"files": {"../../a": ""}}}))
    lehr("average", "run", "run", "out=mean", *CONFIGS)
    assert record("mean")["metrics"]["test/acc"] == record()["metrics"]["test/acc"] and not Path("a").exists()


def test_two_processes(lehr):
    arguments = [*SHORT, "seed=1", "trainer.devices=2", "+trainer.strategy=ddp_spawn"]
    lehr("train", *arguments, "run_dir=alone")
    with stopping_at(3):
        lehr("train", *arguments, "run_dir=run", code=143)
    lehr("resume", "run", *CONFIGS)
    assert_same_run(Path("alone"), Path("run"))


def test_cfg_shows_what_its_own_script_would_get(lehr):
    for flags in (["--cfg", "job"], ["--cfg", "job", "--package", "model", "--resolve"]):
        arguments = ["experiment=wide", "+model.net.dropout=0.3", "~tags", *flags]
        assert yaml.safe_load(lehr("train", *CONFIGS, *arguments).out) == yaml.safe_load(own_script(*arguments).stdout)


def test_a_grid_is_pooled_over_seeds(lehr):
    lehr("train", *SHORT, "-m", "seed=1,2", "+model.net.dropout=0,0.5", "logger.csv.name=at_${now:%f}")
    (sweep,) = Path("logs/train/multiruns").iterdir()
    assert [group["n"] for group in lehr("report", sweep, "--json").json()] == [2, 2]
    lehr(*record(sweep / "3")["command"][1:], "run_dir=run")
    assert_same_run(Path("run"), sweep / "3")


def test_its_optuna_search_runs_resumes_and_prunes_only_if_asked(lehr):
    search = [*SHORT, "hparams_search=optuna", "hydra.sweeper.n_trials=3", "hydra.sweeper.pruner.n_startup_trials=1"]
    lehr("train", *search, "hydra.sweep.dir=run")
    err = lehr("resume", "run", *CONFIGS, "hydra.sweeper.n_trials=5").err
    values = [record(f"run/{number}")["metrics"]["val/acc_best"] for number in range(5)]
    results = yaml.safe_load(Path("run/optimization_results.yaml").read_text())
    best = f"run/{values.index(max(values))}"
    assert results["best_value"] == max(values)
    assert results["best_params"]["data.batch_size"] == config(best)["data"]["batch_size"]
    lehr(*err.partition("To run it again: ")[2].splitlines()[0].split()[1:], "run_dir=again")
    assert_same_run(Path(best), Path("again"))
    lehr("train", *search, "hydra.sweeper.n_trials=6", "seed=1", "callbacks=lehr", "hydra.sweep.dir=pruned")
    assert "pruned" in {record(f"pruned/{number}")["status"] for number in range(6)}


def test_under_its_own_script_a_killed_search_resumes_exactly_and_is_reported(lehr, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", TOKEN)
    search = [
        "hparams_search=optuna",
        "hydra/sweeper=lehr",
        "callbacks=lehr",
        "logger=lehr",
        "seed=1",
        "data.count=600",
    ]
    search += ["hydra.sweeper.n_trials=5", "hydra.sweeper.pruner.n_startup_trials=2", "tags=[${oc.env:SOME_TOKEN}]"]
    search += ["callbacks.resume.auto_resume=false", "+trainer.enable_progress_bar=false"]
    process = subprocess.Popen([sys.executable, "src/train.py", *search, "hydra.sweep.dir=run"], start_new_session=True)
    wait_for(Path("run/1/resume/previous.ckpt").exists)
    os.killpg(process.pid, 9)
    process.wait()
    assert record("run/1")["status"] == "running"
    out = own_script(*search, "hydra.sweep.dir=run", check=True).stdout
    assert "run/1/resume/latest.ckpt" in out and "in this process" not in out
    own_script(*search, "hydra.sweep.dir=alone", check=True)
    for name in ("optimization_results.yaml", *(f"{number}/metrics.jsonl" for number in range(5))):
        assert Path("run", name).read_text() == Path("alone", name).read_text()
    statuses = [record(f"run/{number}")["status"] for number in range(5)]
    assert set(statuses) == {"finished", "pruned"} and config("run/0")["tags"] == ["<env SOME_TOKEN>"]
    groups = lehr("report", "run", "alone", "--json").json()
    assert [group["n"] for group in groups] == [2] * statuses.count("finished") and "test/acc" in groups[0]["metrics"]
    assert "repeat its command" in lehr.refuses("resume", "run")


def test_the_manual_shows_the_examples_own_files():
    page = (ROOT / "docs/own-project.md").read_text()
    for name in ("configs/callbacks/lehr.yaml", "configs/logger/lehr.yaml"):
        assert f"# {name}\n{Path(name).read_text()}```" in page


def test_it_is_fine_tuned_with_no_file_edited(lehr):
    lehr("train", *SHORT, "run_dir=parent")
    before = checkpoint("parent", "best")["state_dict"]
    first, *_, last = (name for name in before if name.endswith(".weight"))
    tuning = ["init_from=parent", f"freeze={first}", f"optimizer.groups=[{{match:{last},lr:0.0}}]"]
    lehr("train", *SHORT, *tuning, "run_dir=run")
    after = checkpoint()["state_dict"]
    assert {name for name in before if before[name].equal(after[name])} == {first, last}
    assert "has finished" in lehr("resume", "run", *CONFIGS).err
