"""Adds today's public names and signatures to their lists, and stores each run that is missing. It removes nothing."""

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


def public_interface():
    from lehr.cli import COMMANDS
    from lehr.cli.parsing import command_parser
    from lehr.config import Catalog, compose
    from lehr.config.signatures import parameters_of
    from lehr.runs import merging, plan, stored
    from lehr.sweeps.space import SweepSettings
    from lehr.training.certifying import CertificationOptions
    from released.signatures import MODULES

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
    names |= {f"hydra {key}" for key in sweeper_keys()}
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


def sweeper_keys():
    from hydra.core.config_store import ConfigStore

    import hydra_plugins.lehr_sweeper  # noqa: F401  it registers them

    store = ConfigStore.instance()
    yield from (f"sweeper {key}" for key in store.load("hydra/sweeper/lehr.yaml").node)
    for name in store.list("hydra/sweeper/sampler"):
        yield from (f"sampler {name} {key}" for key in store.load(f"hydra/sweeper/sampler/{name}").node)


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


def store_plain_run(name, target):
    from lehr.cli import main
    from lehr.testing import stopping_at
    from released import plain_runs

    def train(folder):
        if name == "stock_trainer":
            return plain_runs.fit_under_a_stock_trainer(folder)
        return main(plain_runs.arguments(name, folder))

    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        if name == "application":
            plain_runs.search_in_an_application("run", trials=2)
        else:
            shutil.copytree(plain_runs.PLAIN, "plain_classifier")  # or the checkpoints would name this checkout
            train("alone")
            with stopping_at(plain_runs.STOP, crash=name == "stock_trainer"):
                train("run")
            shutil.copy("alone/metrics.jsonl", "run/unbroken.jsonl")
        for path in Path("run").rglob("*"):
            if path.suffix in (".json", ".yaml", ".journal"):
                path.write_text(path.read_text().replace(f"{Path.cwd()}/", "").replace(str(Path.cwd()), "."))
        unneeded = shutil.ignore_patterns("media", "*.log", ".lock", "previous.ckpt", ".hydra", "multirun.yaml")
        shutil.copytree("run", target, ignore=unneeded)


def add_lines(listing, lines):
    frozen = set(listing.read_text().splitlines()) if listing.exists() else set()
    listing.write_text("".join(f"{line}\n" for line in sorted(frozen | lines)))


if __name__ == "__main__":
    sys.path.insert(0, str(HERE.parent))
    from lehr.runs.folder import FORMAT

    from families import FAMILIES
    from released.plain_runs import RUNS
    from released.signatures import as_line, signatures

    add_lines(HERE / "interface.txt", public_interface())
    add_lines(HERE / "signatures.txt", {as_line(*each) for each in signatures().items()})
    for name in (*RUNS, "stock_trainer", "application"):
        if not (target := HERE / "plain" / name).exists():
            store_plain_run(name, target)
    for family in FAMILIES:
        if not (target := HERE / f"format{FORMAT}" / family).exists():
            store_run(family, target)
