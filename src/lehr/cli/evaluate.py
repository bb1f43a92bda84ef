"""Test a trained run again, on its own data or on other data.

examples:
  lehr eval RUN                                the best checkpoint, on the test split
  lehr eval RUN checkpoint=last split=val      the last one, on the validation split
  lehr eval RUN data=triples data.path=other/  on other data
  lehr eval RUN robustness=DIR                 images: curves under noise, and a Fourier heat map
  lehr eval RUN certify=DIR                    classifiers: certified accuracy, by randomised smoothing

keys that go with certify=DIR:
  noise=gaussian|discrete  the kind of noise; this and the next two default to the run's training noise
  noise_level=X            its strength
  noise_values=K           for discrete noise, how many values an input can take
  samples=1000             how many noisy copies of each example are classified
  examples=200             how many examples are certified
  alpha=0.001              the chance that a certificate is wrong
"""

from argparse import ArgumentParser, Namespace

from lehr.cli import parsing
from lehr.cli.printing import print_json, print_table
from lehr.startup import import_lightning


def configure(parser: ArgumentParser) -> None:
    parsing.add_run(parser)
    parsing.add_overrides(parser, "a key shown above, or one of data.* and model.*")
    parsing.add_json(parser, "an object that maps each metric to its value")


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
