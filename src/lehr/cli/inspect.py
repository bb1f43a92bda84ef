"""Show how data would be read and split, without training.

examples:
  lehr inspect data=triples data.path=graph.csv
  lehr inspect data=images data.path=photos out=sheet.png

For images and tracks it also draws a picture, into out=FILE or else lehr-inspect.png.
"""

from argparse import ArgumentParser, Namespace

from lehr.cli import parsing
from lehr.cli.printing import print_json, print_table, printable
from lehr.startup import import_lightning


def configure(parser: ArgumentParser) -> None:
    parsing.add_overrides(parser, "the keys of `lehr train`, and out=FILE")
    parsing.add_json(parser, "an object with the counts and the tables")


def run(arguments: Namespace) -> None:
    import_lightning()
    from lehr.training.inspection import inspect_data

    found = inspect_data(arguments.overrides, parsing.catalog_of(arguments))
    if arguments.json:
        tables = {name: table.records() for name, table in found.tables.items()}
        print_json(found.counts | {"tables": tables, "picture": found.picture and str(found.picture)})
        return
    print(*map(printable, found.description.splitlines()), sep="\n")
    for name, table in found.tables.items():
        print(f"\n{name}")
        print_table([table.columns, *table.rows])
    if found.picture:
        print(f"\nWrote {found.picture}")
