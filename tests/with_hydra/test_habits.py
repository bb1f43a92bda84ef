"""Hydra's own flags and keys, in Lehr's presets."""

import os
import signal
import subprocess
from datetime import date
from pathlib import Path

import pytest
import yaml
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from lehr.config import Catalog, compose
from lehr.sweeps.space import Space
from lehr.testing import assert_same_run
from lehr.training.plan import check
from support import LEHR, ROOT, config, record, wait_for, write

pytestmark = pytest.mark.usefixtures("undrawn")


@pytest.mark.slow
def test_run_dir(lehr, tiny):
    lehr("train", *tiny, "hydra.run.dir=é, a/${name}_${model.dim}/${now:%Y}")
    assert record(f"é, a/transe_8/{date.today().year}")["status"] == "finished" and not Path("run").exists()
    write("conf/experiment/placed.yaml", "# @package _global_\nhydra:\n  run:\n    dir: out/${hydra.job.name}")
    lehr("train", *tiny[:-1], "-cd", "conf", "experiment=placed", "hydra.job.name=mine")
    assert record("out/mine")["status"] == "finished"


@pytest.mark.slow
def test_a_callback_may_write_to_hydras_output_dir(lehr, tiny):
    keep = ["callbacks.keep._target_=pytorch_lightning.callbacks.ModelCheckpoint", "callbacks.keep.save_top_k=-1"]
    lehr("train", *tiny[:-1], *keep, "callbacks.keep.dirpath=${hydra:runtime.output_dir}/kept")
    (run,) = Path("runs/transe").iterdir()
    assert list(run.glob("kept/*.ckpt")) and config(run)["callbacks"]["keep"]["dirpath"] == "<run>/kept"


@pytest.mark.slow
def test_a_setting_that_lehr_does_not_act_on_is_named(lehr, tiny):
    err = lehr("train", *tiny, "hydra/hydra_logging=none", "hydra.output_subdir=.hydra").err
    assert "does not act on hydra.hydra_logging" in err and Path("run/.hydra/overrides.yaml").exists()
    assert not HydraConfig.initialized()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("hydra/launcher=joblib", "Add -m"),
        ("hydra.sweep.dir=x", "Add -m"),
        ("hydra.launcher.n_jobs=2", "Add -m"),
        ("-m seed=0,1 hydra.run.dir=x", "hydra.sweep.dir"),
        ("-m seed=0,1 hydra/launcher=jobilb", "Did you mean joblib"),
        ("-m seed=0,1 hydra/launcher=joblib hydra.launcher.n_job=2", "hydra.launcher.n_jobs"),
        ("-m seed=0,1 hydra/launcher=joblib launcher=slurm", "Choose one"),
        ("-m seed=0,1 hydra/sweeper=lehr hydra.sweeper.direction=minimize", "max of val/mrr"),
        ("-m seed=0,1 hydra/sweeper=lehr sweep.seed=1", "would do nothing"),
        ("-m +hydra.sweeper.params.seed=0,1", "Put it into a file"),
        ("hydra.searchpath=[x]", "--config-dir"),
        ("--resolve", "--cfg"),
        ("--cfg jobs", "job"),
        ("--cfg job -p modle", "Did you mean model"),
        ("--config-name other", "other.yaml"),
    ],
)
def test_none_is_ignored(lehr, tiny, arguments, expected):
    assert expected in lehr.refuses("train", *tiny, *arguments.split())


def test_deleting_keys():
    def checked(*arguments):
        return check(compose(arguments, Catalog()), Catalog()).as_config()

    composed = compose(["~model.margin", "~callbacks.progress", "~logger"], Catalog())
    assert "margin" not in composed["model"] and "progress" not in composed["callbacks"] and "logger" not in composed
    assert checked("model.dim=3", "~model.dim")["model"]["dim"] > 3  # the constructor's default
    assert checked("~trainer.val_check_interval")["trainer"]["val_check_interval"] is None  # its default is 250


@pytest.mark.slow
def test_cfg_and_info(lehr):
    shown = yaml.safe_load(lehr("train", "--cfg", "job", "--resolve", "model=bert", "seed=4").out)
    assert (
        shown
        == yaml.safe_load(lehr("train", "--cfg", "model=bert", "seed=4").out)
        == compose(["model=bert", "seed=4"], Catalog())
    )
    assert lehr("train", "model.dim=7", "-c", "job", "-p", "model.dim").out == "7\n"
    shown = yaml.safe_load(
        lehr("train", "-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=3", "--cfg", "hydra").out
    )
    assert list(shown) == ["hydra"] and shown["hydra"]["launcher"]["n_jobs"] == 3
    assert "data/umls" in lehr("train", "data=umls", "--info", "defaults").out
    assert "dim: 7" in (everything := lehr("train", "--info", "model.dim=7").out) and "LehrSweeper" in everything


def test_composing_leaves_no_resolver_behind():
    OmegaConf.clear_resolvers()
    compose(["logger.name=${now:%Y}"], Catalog())
    assert not any(map(OmegaConf.has_resolver, ("now", "hydra", "base")))


@pytest.mark.slow
def test_own_groups_and_an_own_root(lehr, tiny):
    write("conf/sizes/small.yaml", "dim: 4\n")
    write("conf/sizes/large.yaml", "dim: 6\n")
    write("conf/model/norm/l2.yaml", "# @package model\np: 2\n")
    write(
        "conf/mine.yaml", "defaults: [train, sizes: small, _self_]\nseed: 7\nfactor: 2\nmodel:\n  margin: ${factor}\n"
    )
    own = [*tiny, "-cd", "conf", "model.dim=${sizes.dim}"]
    assert "--config-name mine" in lehr("train", *own, "+sizes=large", "model/norm=l2").err
    assert (config()["model"]["dim"], config()["model"]["p"]) == (6, 2)
    lehr("train", "-m", *own, "--config-name", "mine", "sizes=glob(*)", "run_dir=grid")
    assert [(config(f"grid/00{n}")["model"]["dim"], config(f"grid/00{n}")["seed"]) for n in (0, 1)] == [(6, 7), (4, 7)]
    assert "sizes=large" in lehr.refuses("train", *own, "sizes=larg")
    assert "sede" in lehr.refuses("train", *own, "sizes=large", "+sede=3")


@pytest.mark.slow
def test_a_group_may_be_a_link():
    write("elsewhere/fast.yaml", "# @package _global_\nseed: 5")
    Path("conf").mkdir()
    Path("conf/experiment").symlink_to("../elsewhere")
    assert compose(["experiment=fast"], Catalog(["conf"]))["seed"] == 5


@pytest.mark.slow
def test_a_copy_of_lehrs_root_config_still_sees_lehrs_groups(lehr):
    write("conf/train.yaml", (ROOT / "conf/train.yaml").read_text().replace("model: transe", "model: bert"))
    assert compose(["optimizer=sgd"], Catalog(["conf"])) == compose(["model=bert", "optimizer=sgd"], Catalog())


@pytest.mark.slow
def test_joblib_runs_the_jobs_and_passes_a_signal_on(lehr, tiny):
    slow = [*tiny, "trainer.max_steps=600", "trainer.val_check_interval=50", "trainer.threads=1"]
    joblib = ["-m", "seed=0,1", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.sweep.dir=grid"]
    sweep = subprocess.Popen(
        [*LEHR, "train", *slow, *joblib, "hydra.sweep.subdir=seed_${hydra.job.num}"], stderr=subprocess.PIPE, text=True
    )
    wait_for(lambda: sweep.poll() is not None or len(list(Path("grid").glob("*/checkpoints/last.ckpt"))) == 2)
    sweep.send_signal(signal.SIGTERM)
    assert "through hydra_joblib_launcher" in sweep.communicate(timeout=60)[1] and sweep.returncode == 143
    assert "interrupted" in {record(f"grid/seed_{n}")["status"] for n in (0, 1)}
    lehr("resume", "grid")
    lehr("train", *slow, "seed=1")
    assert_same_run(Path("run"), Path("grid/seed_1"))


def test_the_basic_sweepers_params_make_a_grid():
    write("conf/experiment/seeds.yaml", "# @package _global_\nhydra:\n  sweeper:\n    params:\n      seed: 0,1")
    assert Space.of(["experiment=seeds"], Catalog(["conf"])).grid() == [["seed=0"], ["seed=1"]]


@pytest.mark.slow
def test_the_plugins_keys_search_lehrs_models_too(lehr, tiny):
    search = ["hydra/sweeper=lehr", "hydra.sweeper.n_trials=3", "hydra/sweeper/sampler=random"]
    lehr("train", "-m", *tiny, *search, "+hydra.sweeper.params.optimizer.lr=interval(0.001,0.1)", "model.p=1,2")
    best = yaml.safe_load(Path("run/optimization_results.yaml").read_text())
    assert best["best_value"] == max(record(f"run/00{n}")["metrics"]["val/mrr"] for n in range(3))
    lehr("train", "-cd", "run/conf", "experiment=best", "logger=none", "run_dir=again")
    assert config("again")["optimizer"]["lr"] == best["best_params"]["optimizer.lr"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("lehr re", "report rerun resume"),
        ("lehr train model=vq", "model=vq_transformer model=vqgan model=vqvae"),
        ("python train.py model=bert +model.mask_r", "+model.mask_rate="),
        ("lehr train schedule@schedules.lr=warmup_c", "schedule@schedules.lr=warmup_cosine"),
        ("lehr train hydra/launcher=job", "hydra/launcher=joblib"),
        (f"lehr train -cd {ROOT}/examples/hydra_project/configs model.n", "model.net."),
    ],
)
def test_completion_in_bash(line, expected):
    Path("train.py").symlink_to(ROOT / "train.py")
    command = " ".join(line.split()[: 1 + line.startswith("python")])
    script = f"""eval "$({command} -sc install=bash)"
    COMP_LINE="{line}" COMP_POINT={len(line)} COMP_CWORD={line.count(" ")}
    hydra_bash_completion; echo "${{COMPREPLY[*]}}" """
    environment = os.environ | {"PATH": f"{Path(LEHR[0]).parent}:{os.environ['PATH']}"}
    assert (
        subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True).stdout.strip()
        == expected
    )
