"""Carry a run on from its latest checkpoint, exactly as if it had never stopped.

lehr resume RUN
lehr resume RUN trainer.max_steps=5000    extend it
lehr resume RUN data.path=NEW             the data has moved
"""

from argparse import ArgumentParser, Namespace

from lehr.cli import parsing
from lehr.cli.printing import print_summary
from lehr.startup import import_lightning


def configure(parser: ArgumentParser) -> None:
    parsing.add_run(parser)
    parsing.add_overrides(parser)


def run(arguments: Namespace) -> None:
    folder, catalog = parsing.folder_of(arguments), parsing.catalog_of(arguments)
    import_lightning()
    from lehr.runs.training import resume

    print_summary(resume(folder, arguments.overrides, catalog), catalog)
