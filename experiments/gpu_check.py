"""`make gpu-check`: each family on a GPU, against the CPU, after a kill, and beside its peer. See docs/gpu-check.md."""

import argparse
import shutil
import sys
import tempfile
import textwrap
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import torch
from gpu.checks import Checks, Skipped
from gpu.families import FAMILIES
from gpu.processes import Failure, Processes

from lehr.training import devices, gpus
from lehr.training.settings import TrainerSettings

NAMES = (*FAMILIES, "large_graph", "fsdp")


def chosen(checks: Checks, names: Sequence[str]) -> Iterator[tuple[str, Callable[[], str]]]:
    """The speeds come last, so that they are what a slow machine goes without."""
    families = [name for name in FAMILIES if name in names]
    for name in families:
        yield f"{name}: same weights", partial(checks.same_weights, name)
        yield f"{name}: same training", partial(checks.same_training, name)
        yield f"{name}: resume", partial(checks.resume, name)
        for precision in ("bf16-mixed", "16-mixed"):
            yield f"{name}: {precision}", partial(checks.mixed_precision, name, precision)
    yield from ((name, getattr(checks, name)) for name in ("large_graph", "fsdp") if name in names)
    yield from ((f"{name}: speed", partial(checks.speed, name)) for name in families)


def report(title: str, check: Callable[[], str]) -> str:
    try:
        verdict, found = "ok", check()
    except Skipped as reason:
        verdict, found = "skipped", str(reason)
    except Failure as reason:
        verdict, found = "FAILED", str(reason)
    print(f"{verdict:<8}{title:<31}{textwrap.indent(found, ' ' * 8).lstrip()}", flush=True)
    return verdict


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(NAMES)}; by default all")
    parser.add_argument("--rehearse", action="store_true", help="let the CPU stand in for two GPUs, at tiny sizes")
    parser.add_argument("--minutes", type=float, default=30, help="after which what is left fails (default: 30)")
    options = parser.parse_intermixed_args(argv)
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no such check: {', '.join(unknown)}. Choose from {', '.join(NAMES)}.")

    settings = TrainerSettings(accelerator="cpu" if options.rehearse else "auto")
    if options.rehearse:
        print("This is a rehearsal: the CPU stands in, so it shows nothing about a GPU.")
    elif settings.device_type == "cpu":
        reason = devices.unused_gpu(settings)
        print(
            reason or f"There is no GPU: torch {torch.__version__} finds neither CUDA nor MPS, and no driver shows one."
        )
        print("Nothing was checked. With --rehearse, the checks run on the CPU.")
        return 1 if reason else 0
    print(f"Checking torch {torch.__version__} on {devices.describe(settings)}.", flush=True)

    began, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="lehr-gpu-check-"))
    count = {"cpu": 2, "cuda": gpus.cuda_count(), "mps": 1}[settings.device_type]
    checks = Checks(Processes(folder, options.minutes), settings.device_type, count, options.rehearse)
    verdicts = Counter(report(*each) for each in chosen(checks, options.names or NAMES))
    summary = ", ".join(f"{number} {verdict}" for verdict, number in verdicts.items())
    print(f"\n{summary}, in {time.monotonic() - began:.0f} s.")
    if verdicts["FAILED"]:
        print(f"The runs and their messages are kept in {folder}.")
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
