"""Test a run with its own stored config, on its own data or on other data.

lehr eval RUN --json
lehr eval RUN checkpoint=last split=val
lehr eval RUN data=triples data.path=other/
lehr eval RUN robustness=DIR    for images: curves under noise, and a Fourier heat map
lehr eval RUN certify=DIR       for classifiers: certified accuracy, by randomised smoothing
    noise=gaussian|discrete noise_level=X noise_values=K    by default, those of its training
    samples=1000 examples=200 alpha=0.001
"""

from argparse import ArgumentParser, Namespace

from lehr.cli import parsing
from lehr.cli.printing import print_json, print_table
from lehr.startup import import_lightning


def configure(parser: ArgumentParser) -> None:
    parsing.add_run(parser)
    parsing.add_overrides(parser)
    parsing.add_json(parser, "one flat object of metrics")


def run(arguments: Namespace) -> None:
    folder = parsing.folder_of(arguments)
    import_lightning()
    from lehr.training.stored import evaluate

    if (metrics := evaluate(folder, arguments.overrides, parsing.catalog_of(arguments))) is None:
        return
    if arguments.json:
        print_json(metrics)
    else:
        print_table(list(metrics.items()))
