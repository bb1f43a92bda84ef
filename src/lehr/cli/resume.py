"""Carry a run on from its latest checkpoint, exactly as if it had never stopped.

lehr resume RUN
lehr resume RUN trainer.max_steps=5000    extend it
lehr resume RUN trainer.max_steps=5000 schedule@schedules.lr=constant    with another schedule
lehr resume RUN data.path=NEW             the data has moved
lehr resume SWEEP [sweep.trials=60]       the same for a sweep
"""

from argparse import ArgumentParser, Namespace

from lehr.cli import parsing
from lehr.cli.printing import print_summary
from lehr.config.overrides import typed
from lehr.startup import import_lightning
from lehr.sweeps.folder import SweepFolder


def configure(parser: ArgumentParser) -> None:
    parsing.add_run(parser)
    parsing.add_overrides(parser)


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
