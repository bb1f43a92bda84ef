"""Write a sweep as the file that `wandb sweep` takes.

lehr wandb-sweep sweep=transe data=umls > sweep.yaml
wandb sweep sweep.yaml
"""

from argparse import ArgumentParser, Namespace

from lehr.cli import parsing


def configure(parser: ArgumentParser) -> None:
    parsing.add_overrides(parser)


def run(arguments: Namespace) -> None:
    from lehr.sweeps.space import Space
    from lehr.sweeps.wandb_file import wandb_sweep_file

    catalog = parsing.catalog_of(arguments)
    print(wandb_sweep_file(Space.of(arguments.overrides, catalog), catalog), end="")
