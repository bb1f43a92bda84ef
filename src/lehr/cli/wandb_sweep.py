"""Print a sweep as the YAML file that `wandb sweep` takes.

examples:
  lehr wandb-sweep sweep=transe data=umls > sweep.yaml
  wandb sweep sweep.yaml
  wandb agent SWEEP_ID

Use it to let W&B run a search. To run one without W&B, use `lehr train -m`.
"""

from argparse import ArgumentParser, Namespace

from lehr.cli import parsing


def configure(parser: ArgumentParser) -> None:
    parsing.add_overrides(parser, "the keys and ranges of `lehr train -m`")


def run(arguments: Namespace) -> None:
    from lehr.sweeps.space import Space
    from lehr.sweeps.wandb_file import wandb_sweep_file

    catalog = parsing.catalog_of(arguments)
    print(wandb_sweep_file(Space.of(arguments.overrides, catalog), catalog), end="")
