"""Adds today's public names to interface.txt, and a stored run for each family that has none. It removes nothing."""

import contextlib
import importlib
import inspect
import io
import json
import shutil
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).absolute().parent
MODULES = ["lehr", "lehr.core", "lehr.callbacks", "lehr.testing"]
MODULES += [f"lehr.tasks.{family}" for family in ("graph", "trajectory", "text", "image")]


def public_interface():
    from lehr.cli import COMMANDS
    from lehr.cli.parsing import command_parser
    from lehr.config import Catalog, compose
    from lehr.config.signatures import parameters_of
    from lehr.runs import merging, plan, stored
    from lehr.sweeps.space import SweepSettings
    from lehr.training.certifying import CertificationOptions

    catalog = Catalog()
    names = {f"option {group}={option}" for group in catalog.groups for option in catalog.options(group)}
    names |= {f"key {key}" for key in compose([], catalog)}
    for name, command in COMMANDS.items():
        command.configure(parser := command_parser(name, None))
        names |= {f"command {name} {flag}" for action in parser._actions for flag in action.option_strings}
    receivers = [
        plan.TrainerSettings,
        plan.Monitor,
        SweepSettings,
        stored.EvaluationOptions,
        stored.ExportOptions,
        CertificationOptions,
        merging.MergeOptions,
    ]
    names |= {f"key {cls.__name__} {key}" for cls in receivers for key in parameters_of(cls)}
    for target in catalog.targets:
        module, _, name = target.rpartition(".")
        cls = getattr(importlib.import_module(module), name)
        names |= {f"target {target} {' '.join(key)}".strip() for key in [(), *zip(parameters_of(cls), strict=True)]}
        names |= {f"predict {name} {key}" for key in parameters_of(cls.predict)} if hasattr(cls, "predict") else set()
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            is_own_class = (
                inspect.isclass(value) and value.__module__.startswith("lehr") and "tasks" not in value.__module__
            )
            members = [f".{member}" for member in vars(value) if member[0] != "_"] if is_own_class else []
            names |= {f"name {module.__name__}.{name}{member}" for member in ["", *members]}
    return names


def store_run(family, target):
    from families import FAMILIES, prediction_arguments
    from lehr.cli import main

    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        assert (
            main(
                ["train", *FAMILIES[family](Path()), "trainer.max_steps=2", "trainer=cpu", "logger=none", "run_dir=run"]
            )
            == 0
        )
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            assert main(["predict", "run", *prediction_arguments(family), "--json"]) == 0
        rows = [{key: value for key, value in row.items() if key != "file"} for row in json.loads(printed.getvalue())]
        Path("run/expected.json").write_text(json.dumps(rows[:12]) + "\n")
        for config in Path("run").rglob("config.yaml"):
            config.write_text(config.read_text().replace(f"{Path.cwd()}/", ""))
        shutil.copytree("run", target, ignore=shutil.ignore_patterns("media", "train.log", ".lock"))


if __name__ == "__main__":
    sys.path.insert(0, str(HERE.parent))
    from lehr.runs.folder import FORMAT

    from families import FAMILIES

    listing = HERE / "interface.txt"
    frozen = set(listing.read_text().splitlines()) if listing.exists() else set()
    listing.write_text("".join(f"{name}\n" for name in sorted(frozen | public_interface())))
    for family in FAMILIES:
        if not (target := HERE / f"format{FORMAT}" / family).exists():
            store_run(family, target)
