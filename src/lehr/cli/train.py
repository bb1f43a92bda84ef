"""Train a model, then test its best checkpoint. With -m, run a sweep.

examples:
  lehr train model=transe data=umls                   a built-in model on a named data set
  lehr train data=triples data.path=graph.csv         on your own data
  lehr train data=umls model.dim=100 run_dir=DIR      with a key changed, in a folder you name
  lehr train data=umls --cfg                          print every key with its value
  lehr train experiment=transe_fb15k237               a preset of model, data and settings
  lehr train schedule@schedules.lr=cyclical           with a schedule for the learning rate
  lehr train -m data=umls seed=0,1 model.dim=32,64    a grid: one run for each combination
  lehr train -m sweep=transe                          a search for the best settings
  lehr train --config-dir configs                     your project, from configs/train.yaml

A run goes into runs/MODEL/TIME-ID unless you set run_dir. Keys that you type override those of
experiment=, which override the model's defaults.
"""

import logging
import re
import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from lehr.cli import parsing, showing
from lehr.cli.printing import print_summary
from lehr.config import Catalog
from lehr.config.catalog import ROOT_CONFIG
from lehr.config.composition import Composition
from lehr.config.hydra_section import is_of_sweeps
from lehr.config.overrides import Override
from lehr.errors import InputError
from lehr.loggers import agent
from lehr.startup import import_lightning

log = logging.getLogger(__name__)

_FREE_TEXT = ("logger.", "data.path", "data.delimiter", "data.field", "model.pretrained", "model.first_stage")
"""Keys in whose values a comma is just a comma, unless -m is given."""
_WITHOUT_VALUE = {"--cfg": "resolved", "-c": "resolved", "--info": "all", "-i": "all"}


def configure(parser: ArgumentParser) -> None:
    parsing.add_overrides(parser, "set a config key, or choose an option of a config group (listed below)")
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="run a sweep, over lists such as seed=0,1,2 or with sweep=NAME"
    )
    parser.add_argument(
        "--cfg",
        "-c",
        choices=showing.CONFIGS,
        metavar="[job|hydra|all]",
        help="print the config without training: the run's (job), Hydra's own, or all",
    )
    parser.add_argument("--resolve", action="store_true", help="with --cfg: replace each ${…} by its value")
    parser.add_argument("--package", "-p", metavar="KEY", help="with --cfg: print only this section, such as model")
    parser.add_argument(
        "--info",
        "-i",
        choices=showing.INFOS,
        metavar="[TOPIC]",
        help=f"print Hydra's debugging information; the topics are {', '.join(showing.INFOS)}",
    )
    parser.add_argument(
        "--shell-completion",
        "-sc",
        metavar="install=SHELL",
        help='turn on tab completion with eval "$(lehr -sc install=bash)", or zsh or fish',
    )


def for_argparse(arguments: Sequence[str]) -> list[str]:
    """The arguments with a value for a bare --cfg or --info, which would otherwise take the KEY=VALUE after it."""
    words = agent.as_overrides(arguments)
    return [
        f"{word}={_WITHOUT_VALUE[word]}"
        if word in _WITHOUT_VALUE and not re.fullmatch(r"\w[\w-]*", following)
        else word
        for word, following in zip(words, [*words[1:], ""], strict=False)
    ]


def listing(arguments: Namespace) -> str:
    catalog = parsing.catalog_of(arguments)
    lines = ["", "config groups, each chosen as GROUP=OPTION:"]
    for group, options in showing.groups_of(catalog).items():
        listed = ", ".join(options) or "none"
        lines.append(textwrap.fill(listed, 100, initial_indent=f"  {group:<11} ", subsequent_indent=" " * 14))
    return "\n".join(lines) + "\n"


def run(arguments: Namespace) -> None:
    catalog, texts = parsing.catalog_of(arguments), arguments.overrides
    if (arguments.resolve or arguments.package) and not arguments.cfg:
        raise InputError("--resolve and --package say how to print the config. Add --cfg job.")
    _warn_of_other_roots(catalog)
    ranges = [each for each in map(Override.parse, texts) if each.sweep and not each.key.startswith(_FREE_TEXT)]
    if arguments.cfg or arguments.info:
        for override in ranges:
            raise InputError(
                f"{override.key}={override.raw} is several configs, and one is printed. Give it one value."
            )
        showing.show(Composition(texts, catalog), arguments)
        return
    if (single := _single_run(arguments, ranges, catalog)) is None:
        from lehr.cli.sweeping import sweep

        sweep(texts, catalog)
        return
    config = {key: value for key, value in single.config().items() if key != "sweep"}  # `wandb agent` does the sweeping
    import_lightning()
    from lehr.training.lifecycle import train

    print_summary(train(config, catalog, ["lehr", "train", *texts, *catalog.as_arguments()]), catalog)


def _single_run(arguments: Namespace, ranges: list[Override], catalog: Catalog) -> Composition | None:
    """The one run that the command asks for, or None if -m or `hydra.mode` asks for a sweep."""
    overrides = list(map(Override.parse, arguments.overrides))
    if arguments.multirun:
        if (mode := next((each.text for each in overrides if each.key == "hydra.mode"), "MULTIRUN")) != "MULTIRUN":
            raise InputError(f"-m asks for a sweep, and hydra.mode={mode} for none.")
        return None
    fixed = [
        text
        for text, each in zip(arguments.overrides, overrides, strict=True)
        if each not in ranges and not each.key.startswith("hydra.launcher.")
    ]
    single = Composition(fixed, catalog)
    if (mode := single.composed.hydra["mode"]) == "MULTIRUN" and not agent.is_running():
        return None
    for override in overrides:
        is_for_sweeps = override.key.partition(".")[0] in ("sweep", "launcher") and single.has_lehrs(override.key)
        is_for_sweeps |= is_of_sweeps(override) and not (override.key == "hydra/sweeper" and mode == "RUN")
        if (is_for_sweeps and not agent.is_running()) or override in ranges:
            raise InputError(f"{override.key}={override.raw} asks for several runs. Add -m to sweep.")
    return single


def _warn_of_other_roots(catalog: Catalog) -> None:
    """If a --config-dir has a root config of another name, its owner would not expect Lehr's default model to train."""
    roots = [path for folder in catalog.user_folders for path in sorted(folder.glob("[!_]*.yaml"))]
    if catalog.config_name == ROOT_CONFIG and all(path.stem != ROOT_CONFIG for path in roots):
        for path in (path for path in roots if b"defaults:" in path.read_bytes()):
            log.warning("%s is not used. If it is your root config, add --config-name %s.", path, path.stem)
