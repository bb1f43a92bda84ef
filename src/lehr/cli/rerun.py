"""Make a new run from a stored run's config, and say what differs in the data and the environment.

lehr rerun RUN
lehr rerun RUN seed=1 optimizer.lr=0.01 run_dir=NEW
lehr rerun RUN data.path=MY_COPY trainer=cpu    a run from another machine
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
    from lehr.training.rerunning import rerun

    print_summary(rerun(folder, arguments.overrides, catalog), catalog)
