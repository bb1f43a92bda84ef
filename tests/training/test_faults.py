import errno
import json
import os
import resource
import subprocess
from pathlib import Path

import pytest
import torch

from lehr.tasks.graph import TransE
from lehr.testing import assert_same_run, stopping_at
from support import LEHR, checkpoint, record

pytestmark = pytest.mark.usefixtures("undrawn")


@pytest.fixture
def interrupted(lehr, tiny):
    """./run, stopped at step 9, beside ./alone."""
    lehr("train", *tiny, "run_dir=alone")
    with stopping_at(9):
        lehr("train", *tiny, code=143)


@pytest.mark.slow
def test_a_full_disk_keeps_the_last_good_checkpoint(lehr, interrupted):
    good = Path("run/checkpoints/last.ckpt").read_bytes()

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(good) - 100,) * 2)

    result = subprocess.run([*LEHR, "resume", "run"], preexec_fn=limit_file_size, capture_output=True, text=True)
    assert result.returncode == 1 and "cannot write run/checkpoints/" in result.stderr
    assert "Traceback" not in result.stderr and record()["status"] == "failed"
    assert Path("run/checkpoints/last.ckpt").read_bytes() == good and not list(Path("run").rglob("*.partial"))
    lehr("resume", "run")
    assert_same_run(Path("alone"), Path("run"))


def test_an_unwritable_folder_is_reported(lehr, tiny, monkeypatch):
    open_file = Path.open

    def denied(path, *arguments, **options):  # root ignores permissions, so chmod would prove nothing
        if path.parent.name == "checkpoints":
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        return open_file(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", denied)
    assert "last.ckpt: Permission denied" in lehr("train", *tiny, code=1).err
    assert record()["status"] == "failed"


def flip_a_weight(content):
    weights = checkpoint()["state_dict"]["entities.weight"].numpy().tobytes()
    return content.replace(weights, bytes([weights[0] ^ 1]) + weights[1:])


@pytest.mark.slow
@pytest.mark.parametrize("damage", [lambda content: content[:500], lambda content: b"", flip_a_weight])
def test_a_damaged_last_checkpoint_falls_back_with_a_warning(lehr, interrupted, damage):
    last = Path("run/checkpoints/last.ckpt")
    last.write_bytes(damage(last.read_bytes()))
    messages = lehr("resume", "run").err
    assert "warning: run/checkpoints/last.ckpt is damaged" in messages and "at step 8" in messages
    assert_same_run(Path("alone"), Path("run"))
    assert len(list(last.parent.glob("*.damaged"))) == 1


def test_a_damaged_best_checkpoint_is_never_used_in_silence(lehr, tiny):
    lehr("train", *tiny)
    Path("run/checkpoints/best.ckpt").write_bytes(b"junk")
    assert "best.ckpt is damaged, so last.ckpt is used" in lehr("eval", "run").err


@pytest.mark.parametrize(
    "options", ["", "model.loss=margin model.unit_norm=true", "model.p=2 optimizer=adagrad", "trainer.devices=2"]
)
def test_a_huge_learning_rate_fails_the_run(lehr, tiny, options):
    assert "diverged at step" in lehr("train", *tiny, "optimizer.lr=1e38", "trainer=cpu", *options.split(), code=1).err
    assert record()["status"] == "failed" and "step" in record()["error"]


@pytest.mark.parametrize("fault", ["loss", "gradient", "weight"])
def test_a_non_finite_value_overwrites_nothing(lehr, tiny, monkeypatch, fault):
    losses, step = TransE.losses, TransE.optimizer_step

    def bad_losses(self, batch):
        loss = losses(self, batch)["loss"]
        if self.global_step == 7 and fault == "gradient":
            loss.register_hook(lambda gradient: gradient * torch.inf)
        return {"loss": loss + torch.nan if self.global_step == 7 and fault == "loss" else loss}

    def bad_step(self, *arguments):
        step(self, *arguments)
        if self.global_step == 7 and fault == "weight":
            self.entities.weight.data[3, 0] = torch.nan

    monkeypatch.setattr(TransE, "losses", bad_losses)
    monkeypatch.setattr(TransE, "optimizer_step", bad_step)
    message = lehr("train", *tiny, code=1).err
    assert "diverged at step 8" in message and fault in message
    assert checkpoint()["global_step"] == 4 and checkpoint()["state_dict"]["entities.weight"].isfinite().all()


COMMANDS = [("eval",), ("predict", "head=e1", "relation=r0"), ("export", "out=out"), ("resume", "trainer.max_steps=14")]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("lehr.tasks.graph.TransE", "os.mkdir", "no config file names"),
        ("lehr.tasks.graph.TransE", "lehr.core.optimizers.Adam", "not a subclass of Task"),
        ("lehr.callbacks.progress.Progress", "subprocess.Popen", "no config file names"),
        ("name: transe", "name: ${oc.env:HOME}", "interpolation"),
        ("name: transe", "name: !!python/object/apply:os.mkdir [made]", "cannot read"),
    ],
)
def test_a_stored_config_is_data(lehr, tiny, old, new, expected):
    lehr("train", *tiny)
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace(old, new))
    for command, *arguments in COMMANDS:
        assert expected in lehr.refuses(command, "run", *arguments)
    assert not Path("made").exists()


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.slow
def test_a_stored_checkpoint_is_data(lehr, tiny):
    lehr("train", *tiny)
    content = checkpoint() | {"extra": MakesAFolder()}
    for path in Path("run/checkpoints").iterdir():
        torch.save(content, path)
    for command, *arguments in COMMANDS[:3]:
        assert "more than tensors" in lehr.refuses(command, "run", *arguments)
    assert "damaged" in lehr("resume", "run", "trainer.max_steps=14").err
    assert not Path("made").exists()


@pytest.mark.slow
def test_a_newer_format_is_refused(lehr, tiny):
    lehr("train", *tiny)
    Path("run/run.json").write_text(json.dumps(record() | {"format": 2}))
    for command, *arguments in COMMANDS:
        assert "format 2" in lehr.refuses(command, "run", *arguments)
    assert "format 2" in lehr.refuses("train", *tiny)


@pytest.mark.slow
def test_no_secret_is_stored_or_logged(tiny):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in ("init", "commit --allow-empty -m x", "remote add origin https://tok3n@git.invalid/hidd3n.git"):
        subprocess.run([*git, *command.split()], check=True, capture_output=True)
    secrets = {"WANDB_API_KEY": "ab12" * 10, "AWS_SECRET_ACCESS_KEY": "s3cr3t-value"}
    command = [*LEHR, "train", *tiny, "logger=wandb"]
    result = subprocess.run(command, env=os.environ | secrets, capture_output=True, check=True)
    stored = b"".join(path.read_bytes() for path in Path("run").rglob("*") if path.is_file())
    for secret in (*secrets.values(), "tok3n", "hidd3n"):
        assert secret.encode() not in stored + result.stdout + result.stderr
    commit = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True).stdout.strip()
    assert record()["git"] == {"commit": commit, "dirty": True}


def test_a_model_too_big_for_memory_gets_a_short_message(lehr, tiny):
    message = lehr("train", *tiny, f"model.dim={2**50}", code=1).err
    assert "error: the machine ran out of memory" in message and "Traceback" not in message


def test_running_out_of_memory_in_training_is_recorded(lehr, tiny):
    lehr("train", *tiny, f"model.negatives={2**50}", code=1)
    assert record()["status"] == "failed" and record()["error"].startswith("the machine ran out of memory")


@pytest.mark.slow
def test_a_run_names_its_device_and_why_it_is_no_gpu(lehr, tiny, monkeypatch):
    monkeypatch.setattr("lehr.training.gpus.why_none_is_found", lambda: "the driver is too old.")
    monkeypatch.setattr("lehr.training.gpus.cuda_count", lambda: 0)
    monkeypatch.setattr("lehr.training.gpus.has_mps", lambda: False)
    for said in (lehr("train", *tiny).err, lehr("eval", "run").err):
        assert "Running on the CPU (1 thread), in 32-bit precision\nwarning: No GPU is used: the driver is" in said
