"""Train a model, then test its best checkpoint.

  lehr train model=transe data=umls model.dim=100 optimizer.lr=0.01
  lehr train experiment=transe_fb15k237 seed=1
  lehr train schedule@schedules.lr=cyclical schedules.lr.stepsize=200
  lehr train -m data=umls seed=0,1,2 optimizer.lr=0.01,0.001
  lehr train -m sweep=transe

The command line beats experiment=, which beats the model's own file.
"""

import textwrap
from argparse import ArgumentParser, Namespace

import yaml

from lehr.cli import parsing
from lehr.cli.printing import print_summary
from lehr.config import compose
from lehr.config.catalog import GROUPS
from lehr.config.overrides import Override
from lehr.errors import InputError
from lehr.loggers import agent
from lehr.startup import import_lightning

_FREE_TEXT = ("logger.", "data.path", "data.delimiter", "data.field", "model.pretrained", "model.first_stage")


def configure(parser: ArgumentParser) -> None:
    parsing.add_overrides(parser)
    parser.add_argument("-m", "--multirun", action="store_true", help="a run for each value of seed=0,1,2, or sweep=")
    parser.add_argument("--cfg", action="store_true", help="print the config with all its keys, and stop")


def listing(arguments: Namespace) -> str:
    catalog = parsing.catalog_of(arguments)
    lines = ["", "config groups:"]
    for group in GROUPS:
        options = ", ".join(catalog.options(group)) or "none"
        lines.append(textwrap.fill(options, 100, initial_indent=f"  {group:<12}", subsequent_indent=" " * 14))
    return "\n".join(lines) + "\n"


def run(arguments: Namespace) -> None:
    catalog = parsing.catalog_of(arguments)
    ignored = ["job"] if arguments.cfg else []  # Hydra's users write `--cfg job`
    overrides = [override for override in arguments.overrides if override not in ignored]
    if arguments.multirun and not arguments.cfg:
        from lehr.cli.sweeping import sweep

        sweep(overrides, catalog)
        return
    for override in map(Override.parse, overrides):
        is_for_sweeps = override.key.partition(".")[0] in ("sweep", "launcher") and not agent.is_running()
        if (is_for_sweeps and not arguments.cfg) or (override.sweep and not override.key.startswith(_FREE_TEXT)):
            raise InputError(f"{override.key}={override.raw} asks for several runs. Add -m to sweep.")
    config = compose(overrides, catalog)
    if arguments.cfg:
        print(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), end="")
        return
    config = {key: value for key, value in config.items() if key != "sweep"}  # `wandb agent` does the sweeping
    import_lightning()
    from lehr.training.lifecycle import train

    print_summary(train(config, catalog, ["lehr", "train", *overrides, *catalog.as_arguments()]), catalog)
