import os
import pty
import subprocess
from pathlib import Path

import pytest
import torch

from lehr.callbacks.gradients import total_norm
from lehr.storage.folder import RunFolder
from lehr.tasks.graph import TransE
from support import LEHR, checkpoint, logged, record

pytestmark = pytest.mark.slow


def test_a_run_leaves_the_documented_folder(lehr, tiny):
    result = lehr("train", *tiny)
    files = ["config.yaml", "run.json", "metrics.jsonl", "train.log", "media/embeddings.png", "media/by_relation.csv"]
    assert all(Path("run", name).stat().st_size for name in files)
    run = record()
    assert (run["format"], run["status"], run["step"]) == (1, "finished", 12)
    assert run["data"]["train"] + run["data"]["val"] + run["data"]["test"] == 150
    assert run["timing"]["train_seconds"] > 0 < run["timing"]["test_seconds"]
    assert run["versions"]["torch"] == torch.__version__ and "model.dim=8" in run["command"]
    assert list(logged(key="val/mrr")) == [4, 8, 12]
    for key in ("train/loss", "train/gradient_norm", "speed/examples_per_second", "memory/peak_mb"):
        assert list(logged(key=key)) == [2, 4, 6, 8, 10, 12]
    assert f"{run['metrics']['test/mrr']:.4f}" in result.out and "lehr predict run head=" in result.out
    assert "warn" not in result.err.lower() and "\x1b" not in result.err


def test_the_best_checkpoint_is_tested_and_the_last_is_kept_apart(lehr, tiny):
    lehr("train", *tiny, "monitor.mode=min", "optimizer.lr=0.05", "trainer.max_steps=24")
    validations = logged(key="val/mrr")
    best_step = min(validations, key=validations.get)
    assert best_step < 24 == checkpoint()["global_step"]
    assert checkpoint(name="best")["global_step"] == best_step
    metrics = record()["metrics"]
    assert metrics["val/mrr"] == validations[best_step]
    assert lehr("eval", "run", "--json").json()["test/mrr"] == metrics["test/mrr"]
    assert lehr("eval", "run", "checkpoint=last", "split=val", "--json").json()["val/mrr"] == validations[24]


def test_seed_zero_is_a_seed(lehr, tiny):
    for run, seed in (("a", 0), ("b", 0), ("c", 1)):
        lehr("train", *tiny, f"seed={seed}", f"run_dir={run}")
    assert logged("a", "train/loss") == logged("b", "train/loss") != logged("c", "train/loss")


def test_validating_and_logging_do_not_change_training(lehr, tiny):
    lehr("train", *tiny)
    lehr("train", *tiny, "trainer.val_check_interval=1", "trainer.log_every_n_steps=1", "run_dir=often")
    torch.testing.assert_close(checkpoint("often")["state_dict"], checkpoint()["state_dict"], rtol=0, atol=0)
    each = logged("often", "train/loss")
    assert logged(key="train/loss")[4] == pytest.approx((each[3] + each[4]) / 2)


def test_zero_steps_evaluate_without_training(lehr, tiny):
    lehr("train", *tiny, "trainer.max_steps=0")
    assert record()["step"] == 0 and {"val/mrr", "test/mrr"} <= record()["metrics"].keys()
    assert not logged(key="train/loss")


def test_epochs_are_counted_in_optimizer_steps(lehr, tiny):
    tiny.remove("trainer.max_steps=12")
    lehr("train", *tiny, "trainer.max_epochs=4", "trainer.accumulate_grad_batches=2")
    assert record()["step"] == 4 * -(-record()["data"]["train"] // 32) // 2


def test_early_stopping(lehr, tiny):
    lehr("train", *tiny, "optimizer.lr=1e-30", "callbacks.early_stopping.patience=2", "trainer.max_steps=100")
    assert list(logged(key="val/mrr")) == [4, 8, 12]
    assert record()["status"] == "finished" and "did not improve" in record()["stop_reason"]


def test_a_schedule_sets_the_absolute_value_that_is_logged(lehr, tiny, monkeypatch):
    used, losses = [], TransE.losses

    def spy(self, batch):
        used.append((self.trainer.optimizers[0].param_groups[0]["lr"], self.margin))
        return losses(self, batch)

    monkeypatch.setattr(TransE, "losses", spy)
    rate = ["schedule@schedules.lr=cyclical", "schedules.lr.low=1", "schedules.lr.high=5", "schedules.lr.stepsize=4"]
    lehr("train", *tiny, *rate, "schedule@schedules.margin=linear")
    assert [lr for lr, _ in used] == pytest.approx([1, 2, 3, 4, 5, 4, 3, 2, 1, 2, 3, 4])
    assert [margin for _, margin in used] == pytest.approx([6 - step / 2 for step in range(12)])
    assert logged(key="schedule/lr") == pytest.approx({0: 1, 2: 3, 4: 5, 6: 3, 8: 1, 10: 3, 12: 5})


@pytest.mark.parametrize("sparse", ["false", "true"])
def test_clipping_bounds_the_step(lehr, tiny, sparse):
    common = [*tiny, "optimizer=sgd", "optimizer.lr=1", f"model.sparse={sparse}"]
    lehr("train", *common, "trainer.max_steps=0", "run_dir=start")
    lehr("train", *common, "trainer.max_steps=1", "trainer.gradient_clip_val=0.01")
    before, after = checkpoint("start")["state_dict"], checkpoint()["state_dict"]
    assert total_norm([after[name] - before[name] for name in before]) == pytest.approx(0.01, rel=1e-3)
    assert logged(key="train/gradient_norm")[1] > 0.02


def test_lightnings_slow_log_is_never_called(lehr, tiny, monkeypatch):
    monkeypatch.setattr(TransE, "log", None)
    lehr("train", *tiny)
    assert logged(key="train/loss")


def test_runs_that_start_together_get_their_own_folders():
    assert len({RunFolder.fresh("transe").path for _ in range(50)}) == 50


def test_the_profile_preset_writes_timings(lehr, tiny):
    lehr("train", *tiny, "debug=profile")
    assert "training_step" in Path("run/fit-profile.txt").read_text()


def test_a_terminal_gets_a_bar_with_the_time_left(tiny):
    ours, theirs = pty.openpty()
    command = [*LEHR, "train", *tiny, "trainer.max_steps=600", "trainer.val_check_interval=600"]
    process = subprocess.Popen(command, stderr=theirs, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError):  # reading fails once the process has closed its end
        while chunk := os.read(ours, 4096):
            shown += chunk
        raise OSError
    assert process.wait() == 0
    assert "━" in shown.decode() and " left" in shown.decode()
