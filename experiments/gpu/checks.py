"""The checks. Each returns what it found, or raises `Failure` or `Skipped`."""

import importlib.util
import json
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from gpu.families import DEVIATIONS, FAMILIES, STEPS, Peer, over_seeds
from gpu.processes import Failure, Processes

from lehr.storage.folder import RunFolder
from lehr.storage.metrics import read_metrics
from lehr.testing import assert_same_run

HERE = Path(__file__).absolute().parent
PLAIN_MODULE = ["--config-dir", str(HERE.parents[1] / "examples/plain_classifier"), "model=mlp", "data=moons"]


class Skipped(Exception):
    """This machine lacks what the check needs."""


@dataclass
class Checks:
    """`device` is cuda, mps, or cpu in a rehearsal; there are `device_count` of them."""

    processes: Processes
    device: str
    device_count: int
    is_tiny: bool
    runs: dict[str, RunFolder | Failure] = field(default_factory=dict)

    @property
    def steps(self) -> int:
        return 12 if self.is_tiny else STEPS

    def same_weights(self, name: str) -> str:
        """The CPU tests the checkpoint that the GPU has trained and tested."""
        family, run = FAMILIES[name], self._family_run(name)
        command = ["eval", str(run.path), "trainer.accelerator=cpu", "--json", "--config-dir", str(HERE / "conf")]
        expected = json.loads(self.processes.lehr(f"{name}-tested-on-cpu", *command))[family.metric]
        return _compared(run, family.metric, expected, family.rounding * abs(expected))

    def same_training(self, name: str) -> str:
        return self._beside_the_cpus(name, self._family_run(name))

    def mixed_precision(self, name: str, precision: str) -> str:
        if precision == "16-mixed" and self.device == "cpu":
            raise Skipped("a CPU has no float16 training")
        settings = self._settings(name, f"trainer.precision={precision}")
        found = self._beside_the_cpus(name, self._run(f"{name}-{precision}", *settings))
        return f"{found}; {self._killed_and_resumed(f'{name}-{precision}', *settings)}"

    def resume(self, name: str) -> str:
        return self._killed_and_resumed(name, *self._settings(name))

    def large_graph(self) -> str:
        """A resumed run gives both ranks the first one's weights, so it is exact only if they had kept in step."""
        if self.device_count < 2:
            raise Skipped("it needs two GPUs")
        path = _write_graph(self.processes.folder / "large.tsv", entities=110_000, triples=220_000)
        sizes = "model.dim=8 model.negatives=4" if self.is_tiny else "data.batch_size=1024"
        found = self._killed_and_resumed("large_graph", *_on_graph(path), *sizes.split(), "trainer.devices=2")
        return f"{self._run('large_graph').read_record()['data']['entities']:,} entities on two devices; {found}"

    def fsdp(self) -> str:
        if self.device == "mps":
            raise Skipped("FSDP does not run on a Mac's GPU")
        count = min(2, self.device_count)
        found = self._killed_and_resumed("fsdp", *PLAIN_MODULE, "trainer.strategy=fsdp", f"trainer.devices={count}")
        return f"{'sharded over two devices' if count == 2 else 'on one GPU, so not sharded'}; {found}"

    def speed(self, name: str) -> str:
        """A peer is not held to repeatable kernels, so Lehr is timed with and without them."""
        peer, settings = FAMILIES[name].peer, self._settings(name, *FAMILIES[name].timed.split())
        if name == "transe" and not self.is_tiny:  # as many entities as FB15k-237 has
            settings = [*_on_graph(_write_graph(self.processes.folder / "timed.tsv", 14_541, 150_000)), *settings]
        runs = [self._run(f"{name}-timed-{on}", *settings, f"trainer.deterministic={on}") for on in ("true", "false")]
        strict, free = map(_examples_a_second, runs)
        found = f"{strict:,.0f} examples a second, or {free:,.0f} with trainer.deterministic=false"
        if peer is None:
            return f"{found}; it has no peer"
        if not importlib.util.find_spec(peer.package):
            return f"{found}; {peer.package} is not installed (`make peers` installs it)"
        arguments = runs[0].read_config(), runs[0].read_record()["data"], self.steps // 2, self.device
        theirs = float(self.processes.call(f"{name}-peer", _print_speed, peer, *arguments).split()[-1])
        return f"{found}; {peer.name} {theirs:,.0f}, so {strict / theirs:.2f}× or {free / theirs:.2f}×"

    def _beside_the_cpus(self, name: str, run: RunFolder) -> str:
        family = FAMILIES[name]
        reference = self._run(f"{name}-on-cpu", *self._settings(name), "trainer.accelerator=cpu")
        expected = reference.read_record()["metrics"][family.metric]
        return _compared(run, family.metric, expected, DEVIATIONS * statistics.stdev(over_seeds(name)))

    def _settings(self, name: str, *more: str) -> list[str]:
        settings = [f"model={name}", *FAMILIES[name].always.split(), *more]
        settings += FAMILIES[name].tiny.split() * self.is_tiny
        if FAMILIES[name].first_stage:  # all its runs share one, so that their losses can be compared
            settings += [f"model.first_stage={self._family_run('vqvae').path}"]
        return settings

    def _family_run(self, name: str) -> RunFolder:
        return self._run(name, *self._settings(name))

    def _run(self, name: str, *settings: str) -> RunFolder:
        """It is trained at the first call only."""
        if name not in self.runs:
            try:
                self.runs[name] = self._train(name, *settings)
            except Failure:
                self.runs[name] = Failure(f"it needs the run {name}, which has failed")
                raise
        if isinstance(run := self.runs[name], Failure):
            raise run
        return run

    def _train(self, name: str, *settings: str, kill_at: int | None = None) -> RunFolder:
        run = RunFolder(self.processes.folder / name)
        common = ["--config-dir", str(HERE / "conf"), "callbacks=[default,kill]", "logger=none", f"run_dir={run.path}"]
        trainer = {"accelerator": self.device, "max_steps": self.steps, "val_check_interval": self.steps // 3}
        trainer["log_every_n_steps"] = self.steps // 6
        arguments = [*common, *(f"trainer.{key}={value}" for key, value in trainer.items()), *settings]
        self.processes.lehr(name, "train", *arguments, kill_at=kill_at)
        return run

    def _killed_and_resumed(self, name: str, *settings: str) -> str:
        undisturbed, step = self._run(name, *settings), self.steps // 2 + 1
        run = self._train(f"{name}-killed", *settings, kill_at=step)
        if not (run.checkpoints / "last.ckpt").exists():  # starting again would also give the same run
            raise Failure(f"the kill at step {step} left no checkpoint in {run.path}")
        self._train(f"{name}-killed", *settings)
        try:
            assert_same_run(undisturbed.path, run.path)
        except (AssertionError, ValueError) as error:
            raise Failure(f"killed at step {step}, it ends unlike the undisturbed run:\n{error}") from error
        return f"killed at step {step}, it ends bit for bit as the undisturbed run"


def _compared(run: RunFolder, metric: str, expected: float, tolerance: float) -> str:
    actual = run.read_record()["metrics"][metric]
    found = f"{metric} {actual:.5g}, and on the CPU {expected:.5g}; they may differ by {tolerance:.2g}"
    if not abs(actual - expected) <= tolerance:
        raise Failure(found)
    return found


def _examples_a_second(run: RunFolder) -> float:
    """The first logged stretch is left out, as warm-up."""
    key = "speed/examples_per_second"
    return statistics.harmonic_mean([line[key] for line in read_metrics(run.metrics_path) if key in line][1:])


def _print_speed(peer: Peer, *arguments: Any) -> None:
    print(peer.speed(*arguments))


def _write_graph(path: Path, entities: int, triples: int) -> Path:
    """Random, but with every entity in it."""
    rows = np.random.default_rng(0).integers((entities, 100, entities), size=(triples, 3))
    rows[:entities, 0] = np.arange(entities)
    np.savetxt(path, rows, "e%d\tr%d\te%d")
    return path


def _on_graph(path: Path) -> list[str]:
    return ["data=triples", f"data.path={path}", "data.val_fraction=0.001", "data.test_fraction=0.001"]
