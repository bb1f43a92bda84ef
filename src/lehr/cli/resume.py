"""Continue a run or a sweep, exactly as if it had never stopped.

examples:
  lehr resume RUN                         continue from the latest checkpoint
  lehr resume RUN trainer.max_steps=5000  train for longer, even if it has finished
  lehr resume RUN trainer.max_steps=5000 schedule@schedules.lr=constant
                                          the same, with another schedule from here on
  lehr resume RUN data.path=NEW           continue after the data has moved
  lehr resume SWEEP                       run what is left of a sweep
  lehr resume SWEEP sweep.trials=60       give a search more trials
"""

from argparse import ArgumentParser, Namespace

from lehr.cli import parsing
from lehr.cli.printing import print_summary
from lehr.config.overrides import typed
from lehr.startup import import_lightning
from lehr.sweeps.folder import SweepFolder


def configure(parser: ArgumentParser) -> None:
    parsing.add_run(parser, "a run's or a sweep's folder")
    parsing.add_overrides(parser, "a new limit, schedule or path, as in the examples")


def run(arguments: Namespace) -> None:
    catalog = parsing.catalog_of(arguments)
    if arguments.run and (sweep_folder := SweepFolder(arguments.run)).record_path.is_file():
        from lehr.cli.sweeping import sweep

        sweep(
            [*sweep_folder.stored_arguments(), *arguments.overrides, f"hydra.sweep.dir={typed(arguments.run)}"], catalog
        )
        return
    folder = parsing.folder_of(arguments)
    import_lightning()
    from lehr.training.lifecycle import resume

    print_summary(resume(folder, arguments.overrides, catalog), catalog)
