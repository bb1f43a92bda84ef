"""`lehr runs`, `diff` and `clean`, which only read and tidy folders."""

import errno
import fcntl
import io
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch

from lehr.cli import main
from lehr.files import locks
from lehr.loggers import FolderLogger
from lehr.storage.folder import RunFolder
from support import ROOT, checkpoint, record, write, write_graph

RELEASED = ROOT / "tests/released"

pytestmark = pytest.mark.usefixtures("undrawn")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """`early` is judged by the wrong mode, so its best step is not its last."""
    top = tmp_path_factory.mktemp("trained")
    shared = ["data=triples", f"data.path={write_graph(top / 'graph.tsv')}", "data.batch_size=32", "logger=none"]
    shared += ["trainer.max_steps=12", "trainer.val_check_interval=4", "model.negatives=4", "optimizer.lr=0.1"]
    for name, own in {
        "small": ["model.dim=4", "monitor.metric=null"],
        "early": ["model.dim=8", "monitor.metric=train/loss", "monitor.mode=max", "trainer.log_every_n_steps=4"],
        "wide": ["model.dim=16", "seed=1"],
        "slow": ["model.dim=16", "optimizer.lr=1e-3"],
    }.items():
        assert main(["train", *shared, *own, f"run_dir={top / 'runs' / name}"]) == 0
    return top / "runs"


@pytest.fixture(autouse=True)
def runs(trained):
    shutil.copytree(trained, "runs")


def amend_record(run, **fields):
    Path(run, "run.json").write_text(json.dumps(record(run) | fields))


def statuses(lehr, *arguments):
    return {Path(row["path"]).name: row["status"] for row in lehr("runs", *arguments, "--json").json()}


def files(folder="runs"):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.slow
def test_a_row_has_the_folder_status_step_metric_and_age(lehr):
    amend_record("runs/wide", started="2020-01-01T00:00:00+00:00")
    *_, oldest, total = lehr("runs").out.splitlines()
    mrr = f"{record('runs/wide')['metrics']['val/mrr']:.4f}"
    assert oldest.split()[:6] == ["runs/wide", "transe", "finished", "12", "val/mrr", mrr]
    assert int(oldest.split()[6]) > 2000 and oldest.split()[7] == "d" and "seed=1" in oldest
    assert total == "4 runs: 4 finished"
    rows = lehr("runs", "runs/wide", "runs", "--json").json()
    assert len(rows) == 4 and all(row["metrics"] == record(row["path"])["metrics"] for row in rows)


@pytest.mark.parametrize(
    ("conditions", "names"),
    [
        ("model.dim=16", "slow wide"),
        ("model.dim=4,8", "early small"),
        ("model.dim!=16 model=transe", "early small"),
        ("model.dim>=8 optimizer.lr=0.001", "slow"),
        ("optimizer.lr=1e-3 optimizer.betas=[0.9,0.999]", "slow"),
        ("monitor.metric=null", "small"),
        ("test/mrr>1", ""),
        ("--status failed,killed", ""),
    ],
)
def test_conditions_choose_runs(lehr, conditions, names):
    assert sorted(statuses(lehr, *conditions.split())) == names.split()


def test_the_best_run_comes_first(lehr):
    best, worst = sorted(["runs/wide", "runs/slow"], key=lambda run: -record(run)["metrics"]["val/mrr"])
    assert lehr("runs", "model.dim=16", "--sort", "metric", "--paths").out.split() == [best, worst]
    assert lehr("runs", "model.dim=16", "--sort", "metric", "--reverse", "-n", 1, "--paths").out.split() == [worst]
    assert list(statuses(lehr, "--sort", "model.dim"))[:2] == ["small", "early"]


def test_mistakes_are_named(lehr):
    assert "Did you mean model.dim" in lehr.refuses("runs", "model.dm=4")
    assert "needs a number" in lehr.refuses("runs", "model.dim>big")
    assert "Did you mean killed" in lehr.refuses("runs", "--status", "kiled")
    assert "no such folder" in lehr.refuses("runs", "elsewhere")
    assert "two runs" in lehr.refuses("diff", "runs/wide")
    assert "name a folder" in lehr.refuses("clean", "--yes")


def test_only_a_run_that_holds_its_lock_is_running_and_looking_changes_nothing(lehr):
    amend_record("runs/wide", status="running", step=4)
    holding = "import fcntl; fcntl.flock(f := open('runs/wide/.lock'), fcntl.LOCK_EX); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", holding], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        write("runs/wide/checkpoints/.last.ckpt.1234.partial", "being written")
        before = files()
        (live,) = lehr("runs", "--status", "running", "--json").json()
        holder.kill()
    assert (live["path"], live["step"]) == ("runs/wide", 12)  # of its log, which is ahead of its checkpoint
    assert statuses(lehr)["wide"] == "killed" and files() == before
    Path("runs/wide/.lock").unlink()
    assert statuses(lehr)["wide"] == "killed" and not Path("runs/wide/.lock").exists()


def test_looking_does_not_keep_a_run_from_starting():
    done, folder = threading.Event(), RunFolder("runs/wide")

    def look():
        while not done.wait(0.001):
            locks.is_held(folder.lock_path)

    (looker := threading.Thread(target=look)).start()
    try:
        assert not any(folder.is_in_use() for _ in range(100))
    finally:
        done.set()
        looker.join()


def test_without_flock_the_lease_tells(lehr, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "no flock")

    monkeypatch.setattr(fcntl, "flock", refuse)
    amend_record("runs/wide", status="running")
    with RunFolder("runs/wide").locked():
        assert statuses(lehr)["wide"] == "running"
    write("runs/wide/.lock.lease", "of a job that died")
    os.utime("runs/wide/.lock.lease", (0, 0))
    assert statuses(lehr)["wide"] == "killed"


def test_every_kind_of_folder_is_listed(lehr):
    shutil.copytree(RELEASED / "format1/vq_transformer", "runs/staged")
    shutil.copytree(RELEASED / "interrupted/search", "runs/search")
    sweep = json.loads(Path("runs/search/sweep.json").read_text())
    write("runs/search/sweep.json", json.dumps(sweep | {"errors": {"002": "out of memory\nand more"}}))
    FolderLogger("runs/own").log_metrics({"val_loss": 1.0}, 7)
    write("runs/small/run.json", "{")
    write("runs/junk/run.json", "[]")
    assert statuses(lehr) == {
        **dict.fromkeys(("early", "wide", "slow", "staged", "000", "001"), "finished"),
        **{"002": "failed", "own": "unfinished", "small": "interrupted", "junk": "unreadable"},
    }
    assert "out of memory" in lehr("runs").out
    assert statuses(lehr, "runs/staged/first_stage") == {"first_stage": "finished"}


def test_these_commands_do_not_import_torch():
    commands = [["runs"], ["diff", "runs/wide", "runs/slow"], ["clean", "runs", "--yes"]]
    code = (
        f"import sys; from lehr.cli import main; assert not any(map(main, {commands})) and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_diff_shows_config_data_and_versions(lehr):
    then = record("runs/slow")
    amend_record("runs/slow", versions=then["versions"] | {"torch": "1.0"}, data=then["data"] | {"train": 7})
    found = lehr("diff", "runs/wide", "runs/slow", "--json").json()
    assert found["config"] == {"seed": [1, 0], "optimizer.lr": [0.1, 0.001], "schedules.lr.value": [0.1, 0.001]}
    assert found["versions"] == {"torch": [then["versions"]["torch"], "1.0"]} and not found["hardware"]
    assert found["data"] == {"train": [then["data"]["train"], 7]}
    assert ["optimizer.lr", "0.1", "0.001"] in map(str.split, lehr("diff", "runs/wide", "runs/slow").out.splitlines())
    assert "The same: config, data" in lehr("diff", "runs/wide", "runs/wide").out


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stdin", [io.StringIO("y\n"), Terminal("\n"), Terminal("no\n"), Terminal("")])
def test_clean_deletes_nothing_without_a_yes(lehr, monkeypatch, stdin):
    monkeypatch.setattr(sys, "stdin", stdin)
    before = files()
    assert "Nothing was deleted" in lehr("clean", "runs").out and files() == before


def test_clean_takes_only_spare_checkpoints_and_counts_what_is_really_freed(lehr, monkeypatch):
    write("runs/wide/checkpoints/mine.ckpt", "the user's own")
    os.link("runs/wide/checkpoints/last.ckpt", "kept.ckpt")
    Path("runs/slow/checkpoints/previous.ckpt").unlink()
    os.link("runs/slow/checkpoints/last.ckpt", "runs/slow/checkpoints/previous.ckpt")
    before = files()
    freed = sum(
        before[Path("runs", name)][1] for name in ("wide/checkpoints/previous.ckpt", "slow/checkpoints/last.ckpt")
    )
    monkeypatch.setattr(sys, "stdin", Terminal("y\n"))
    assert f"Freed {freed / 1000:.1f} kB." in lehr("clean", "runs/wide", "runs/slow").out
    gone = {Path(f"runs/{run}/checkpoints/{name}.ckpt") for run in ("wide", "slow") for name in ("last", "previous")}
    assert before.keys() - files().keys() == gone
    assert "nothing to free" in lehr("clean", "runs/wide", "--yes").out


def damage_best():
    content = bytearray((path := Path("runs/early/checkpoints/best.ckpt")).read_bytes())
    content[200] ^= 1
    path.write_bytes(content)


def link(name, target):
    Path(name).rename(target)
    Path(name).symlink_to(Path(target).absolute())


def start_another_from_it():
    shutil.copytree(RELEASED / "interrupted/transe", "runs/next")
    with Path("runs/next/config.yaml").open("a") as file:
        file.write("init_from: runs/early/checkpoints/last.ckpt\n")


@pytest.mark.parametrize(
    "change",
    [
        *(lambda s=s: amend_record("runs/early", status=s) for s in ("running", "interrupted", "failed", "pruned")),
        damage_best,
        lambda: Path("runs/early/checkpoints/best.ckpt").unlink(),
        lambda: shutil.copy("runs/wide/checkpoints/best.ckpt", "runs/early/checkpoints/best.ckpt"),
        lambda: write("runs/early/checkpoints/last.ckpt", "not Lehr's"),
        lambda: link("runs/early/checkpoints", "elsewhere"),
        lambda: link("runs/early/checkpoints/last.ckpt", "elsewhere.ckpt"),
        lambda: link("runs/early", "elsewhere"),
        lambda: Path("runs/early/final.ckpt").symlink_to("checkpoints/last.ckpt"),
        start_another_from_it,
    ],
)
def test_clean_leaves_what_may_be_needed(lehr, change):
    change()
    before = files("runs/early/checkpoints")
    lehr("clean", "runs", "--yes")
    assert files("runs/early/checkpoints") == before and not Path("runs/wide/checkpoints/last.ckpt").exists()


def test_clean_leaves_a_live_sweep_and_an_unfinished_runs_first_stage(lehr):
    shutil.copytree(RELEASED / "format1/vq_transformer", "staged")
    amend_record("staged", status="interrupted")
    write("runs/sweep.json", "{}")
    with RunFolder("runs").locked():
        before = files(".")
        out = lehr("clean", "runs/wide", "staged/first_stage", "--yes").out
    assert "its sweep is running" in out and "first stage" in out and files(".") == before
    amend_record("staged", status="pruned")
    lehr("clean", "staged", "--yes", "--pruned")
    assert {path.name for path in Path("staged").rglob("*.ckpt")} == {"best.ckpt"}


def test_clean_takes_a_first_release_run_that_was_extended(lehr):
    shutil.copytree(RELEASED / "format1/transe", "old")
    lehr("resume", "old", f"data.path={write_graph(Path('graph.tsv'))}", "trainer.max_steps=3")
    lehr("clean", "old", "--yes")
    assert [path.name for path in Path("old/checkpoints").iterdir()] == ["best.ckpt"]


def test_a_run_that_went_on_while_the_user_was_asked_is_left(lehr, monkeypatch):
    class Slow(Terminal):
        def readline(self):
            amend_record("runs/wide", status="interrupted")
            return "y\n"

    monkeypatch.setattr(sys, "stdin", Slow())
    assert "has changed" in lehr("clean", "runs/wide", code=1).err and Path("runs/wide/checkpoints/last.ckpt").exists()


def test_a_cleaned_run_is_usable_and_never_goes_on_from_an_earlier_step(lehr):
    answers = [["predict", "runs/early", "head=e1", "relation=r0", "--json"], ["eval", "runs/early", "--json"]]
    before = [lehr(*command).json() for command in answers]
    assert record("runs/early")["best_step"] < 12 and "cannot be extended" in lehr("clean", "runs/early", "--yes").out
    assert [lehr(*command).json() for command in answers] == before
    assert "has finished" in lehr("resume", "runs/early").err
    kept = files()
    for command in (["resume", "trainer.max_steps=16"], ["eval", "checkpoint=last"]):
        assert "deleted this run's last checkpoint, of step 12" in lehr.refuses(command[0], "runs/early", command[1])
    assert files() == kept


def test_a_cleaned_run_whose_best_was_its_last_is_extended_exactly(lehr):
    shutil.copytree("runs/small", "whole")
    assert "can still be extended" in lehr("clean", "runs/small", "--yes").out
    for run in ("whole", "runs/small"):
        lehr("resume", run, "trainer.max_steps=16")
    torch.testing.assert_close(
        checkpoint("runs/small")["state_dict"], checkpoint("whole")["state_dict"], rtol=0, atol=0
    )
