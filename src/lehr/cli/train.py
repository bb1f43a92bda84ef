"""Train a model, then test its best checkpoint.

  lehr train model=transe data=umls model.dim=100 optimizer.lr=0.01
  lehr train experiment=transe_fb15k237 seed=1
  lehr train schedule@schedules.lr=cyclical schedules.lr.stepsize=200

The command line beats experiment=, which beats the model's own file.
"""

import textwrap
from argparse import ArgumentParser, Namespace

import yaml

from lehr.cli import parsing
from lehr.cli.printing import print_summary
from lehr.config import compose
from lehr.startup import import_lightning

_GROUP_ORDER = ("model", "data", "experiment", "optimizer", "schedule", "trainer", "callbacks", "logger", "debug")


def configure(parser: ArgumentParser) -> None:
    parsing.add_overrides(parser)
    parser.add_argument("--cfg", action="store_true", help="print the config with all its keys, and stop")


def listing(arguments: Namespace) -> str:
    catalog = parsing.catalog_of(arguments)
    lines = ["", "config groups:"]
    for group in dict.fromkeys([*_GROUP_ORDER, *catalog.groups]):
        options = ", ".join(catalog.options(group)) or "none"
        lines.append(textwrap.fill(options, 100, initial_indent=f"  {group:<12}", subsequent_indent=" " * 14))
    return "\n".join(lines) + "\n"


def run(arguments: Namespace) -> None:
    catalog = parsing.catalog_of(arguments)
    overrides = [override for override in arguments.overrides if not (arguments.cfg and override == "job")]
    config = compose(overrides, catalog)  # Hydra's users write `--cfg job`
    if arguments.cfg:
        print(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), end="")
        return
    import_lightning()
    from lehr.runs.training import train

    print_summary(train(config, catalog, ["lehr", "train", *overrides, *catalog.as_arguments()]), catalog)
