"""Write a trained model as files that other tools read without Lehr.

examples:
  lehr export RUN out=DIR                  the best checkpoint
  lehr export RUN out=DIR checkpoint=last  the last one
  lehr export RUN out=DIR overwrite=true   replace files that DIR already has
"""

from argparse import ArgumentParser, Namespace

from lehr.cli import parsing
from lehr.startup import import_lightning


def configure(parser: ArgumentParser) -> None:
    parsing.add_run(parser)
    parsing.add_overrides(parser, "out=DIR, and optionally checkpoint and overwrite")


def listing(arguments: Namespace) -> str:
    return parsing.keys_of_run(arguments, "export")


def run(arguments: Namespace) -> None:
    folder = parsing.folder_of(arguments)
    import_lightning()
    from lehr.training.stored import export

    for path in export(folder, arguments.overrides, parsing.catalog_of(arguments)):
        print(path)
