"""Average the weights of several runs into a new run, and test it.

examples:
  lehr average RUN RUN out=NEW                          the mean of their best checkpoints
  lehr average RUN RUN out=NEW checkpoint=last          the mean of their last ones
  lehr average RUN RUN out=NEW method=crossover seed=0  each weight from one run, at random

The runs must have the same architecture and vocabulary.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from lehr.cli import parsing
from lehr.cli.printing import print_summary
from lehr.errors import InputError
from lehr.startup import import_lightning
from lehr.storage.folder import RunFolder


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "words", nargs="*", metavar="RUN or KEY=VALUE", help="two or more runs' folders, and out=NEW for the new one"
    )


def run(arguments: Namespace) -> None:
    paths = [word for word in arguments.words if "=" not in word or Path(word).is_dir()]
    folders, catalog = [RunFolder.open(path) for path in paths], parsing.catalog_of(arguments)
    if len(folders) < 2:
        raise InputError("name two runs or more, and out=FOLDER.")
    import_lightning()
    from lehr.training.merging import merge

    print_summary(merge(folders, [word for word in arguments.words if word not in paths], catalog), catalog)
