"""Ask a trained model for a prediction.

examples:
  lehr predict RUN head=France relation=borders k=10  a graph model's ten best tails
  lehr predict RUN text='A fine film.'                a text classifier's label

It uses the best checkpoint, unless you add checkpoint=last.
"""

from argparse import ArgumentParser, Namespace

from lehr.cli import parsing
from lehr.cli.printing import print_json, print_table, printable
from lehr.startup import import_lightning


def configure(parser: ArgumentParser) -> None:
    parsing.add_run(parser)
    parsing.add_overrides(parser, "the question; its keys depend on the model")
    parsing.add_json(parser, "a list with an object for each row")


def listing(arguments: Namespace) -> str:
    return parsing.keys_of_run(arguments, "predict")


def run(arguments: Namespace) -> None:
    folder = parsing.folder_of(arguments)
    import_lightning()
    from lehr.training.stored import predict

    prediction = predict(folder, arguments.overrides, parsing.catalog_of(arguments))
    if arguments.json:
        print_json(prediction.table.records())
    else:
        print(printable(prediction.title))
        table = prediction.brief or prediction.table
        print_table([table.columns, *table.rows])
