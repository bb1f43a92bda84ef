"""Train a model, then test its best checkpoint.

  lehr train model=transe data=umls model.dim=100 optimizer.lr=0.01
  lehr train experiment=transe_fb15k237 seed=1
  lehr train schedule@schedules.lr=cyclical schedules.lr.stepsize=200
  lehr train -m data=umls seed=0,1,2 optimizer.lr=0.01,0.001
  lehr train -m sweep=transe
  lehr train --config-dir configs    a project with its own configs/train.yaml

The command line beats experiment=, which beats the model's own file.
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
_WITHOUT_VALUE = {"--cfg": "resolved", "-c": "resolved", "--info": "all", "-i": "all"}


def configure(parser: ArgumentParser) -> None:
    parsing.add_overrides(parser)
    parser.add_argument("-m", "--multirun", action="store_true", help="a run for each value of seed=0,1,2, or sweep=")
    parser.add_argument(
        "--cfg", "-c", choices=showing.CONFIGS, metavar="[job|hydra|all]", help="print the config, and stop"
    )
    parser.add_argument("--resolve", action="store_true", help="with --cfg: give interpolations their values")
    parser.add_argument("--package", "-p", metavar="KEY", help="with --cfg: print only this part")
    parser.add_argument(
        "--info",
        "-i",
        choices=showing.INFOS,
        metavar="[TOPIC]",
        help=f"print Hydra's account of: {', '.join(showing.INFOS)}",
    )
    parser.add_argument(
        "--shell-completion", "-sc", metavar="install=SHELL", help='as in eval "$(lehr -sc install=bash)"'
    )


def as_parsed(arguments: Sequence[str]) -> list[str]:
    """A flag whose value is optional must not take the KEY=VALUE that follows it."""
    words = agent.as_overrides(arguments)
    return [
        f"{word}={_WITHOUT_VALUE[word]}"
        if word in _WITHOUT_VALUE and not re.fullmatch(r"\w[\w-]*", following)
        else word
        for word, following in zip(words, [*words[1:], ""], strict=False)
    ]


def listing(arguments: Namespace) -> str:
    catalog = parsing.catalog_of(arguments)
    lines = ["", "config groups:"]
    for group, options in showing.groups_of(catalog).items():
        listed = ", ".join(options) or "none"
        lines.append(textwrap.fill(listed, 100, initial_indent=f"  {group:<11} ", subsequent_indent=" " * 14))
    return "\n".join(lines) + "\n"


def run(arguments: Namespace) -> None:
    catalog, texts = parsing.catalog_of(arguments), arguments.overrides
    if (arguments.resolve or arguments.package) and not arguments.cfg:
        raise InputError("--resolve and --package say how to print the config. Add --cfg job.")
    _warn_of_other_roots(catalog)
    overrides = list(map(Override.parse, texts))
    ranges = [each for each in overrides if each.sweep and not each.key.startswith(_FREE_TEXT)]
    if arguments.cfg or arguments.info:
        for override in ranges:
            raise InputError(
                f"{override.key}={override.raw} is several configs, and one is printed. Give it one value."
            )
        showing.show(Composition(texts, catalog), arguments)
        return
    fixed = [
        text
        for text, each in zip(texts, overrides, strict=True)
        if each not in ranges and not each.key.startswith("hydra.launcher.")
    ]
    single = None if arguments.multirun else Composition(fixed, catalog)
    mode = (
        single.composed.hydra["mode"]
        if single
        else next((e.text for e in overrides if e.key == "hydra.mode"), "MULTIRUN")
    )
    if single is None and mode != "MULTIRUN":
        raise InputError(f"-m asks for a sweep, and hydra.mode={mode} for none.")
    if single is None or (mode == "MULTIRUN" and not agent.is_running()):
        from lehr.cli.sweeping import sweep

        sweep(texts, catalog)
        return
    for override in overrides:
        is_for_sweeps = override.key.partition(".")[0] in ("sweep", "launcher") and single.has_lehrs(override.key)
        is_for_sweeps |= is_of_sweeps(override) and not (override.key == "hydra/sweeper" and mode == "RUN")
        if (is_for_sweeps and not agent.is_running()) or override in ranges:
            raise InputError(f"{override.key}={override.raw} asks for several runs. Add -m to sweep.")
    config = {key: value for key, value in single.config().items() if key != "sweep"}  # `wandb agent` does the sweeping
    import_lightning()
    from lehr.training.lifecycle import train

    print_summary(train(config, catalog, ["lehr", "train", *texts, *catalog.as_arguments()]), catalog)


def _warn_of_other_roots(catalog: Catalog) -> None:
    """Its owner would not expect Lehr's default model to train."""
    roots = [path for folder in catalog.user_folders for path in sorted(folder.glob("[!_]*.yaml"))]
    if catalog.config_name == ROOT_CONFIG and all(path.stem != ROOT_CONFIG for path in roots):
        for path in (path for path in roots if b"defaults:" in path.read_bytes()):
            log.warning("%s is not used. If it is your root config, add --config-name %s.", path, path.stem)
