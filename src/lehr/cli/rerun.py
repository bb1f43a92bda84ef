"""Train a new run from an earlier run's config.

examples:
  lehr rerun RUN                                       repeat it
  lehr rerun RUN seed=1 optimizer.lr=0.01 run_dir=NEW  repeat it with some keys changed
  lehr rerun RUN data.path=MY_COPY trainer=cpu         repeat a run from another machine

Before it trains, it says what differs in the config, data, code, versions and hardware.
The earlier run is only read.
"""

from argparse import ArgumentParser, Namespace

from lehr.cli import parsing
from lehr.cli.printing import print_summary
from lehr.startup import import_lightning


def configure(parser: ArgumentParser) -> None:
    parsing.add_run(parser)
    parsing.add_overrides(parser, "a config key to change")


def run(arguments: Namespace) -> None:
    folder, catalog = parsing.folder_of(arguments), parsing.catalog_of(arguments)
    import_lightning()
    from lehr.training.rerunning import rerun

    print_summary(rerun(folder, arguments.overrides, catalog), catalog)
