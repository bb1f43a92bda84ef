"""`make bench`. Run it with nothing else on the machine."""

import argparse
import importlib
import sys
from pathlib import Path

from measuring import FOUND

BENCHMARKS = ("transe", "bert", "vq", "steps", "overheads", "scale", "soak")


def record() -> None:
    sys.path.insert(0, str(Path(__file__).absolute().parents[1]))
    from figures import results, tables

    where = {"cpu": results.processor(), "commit": results.commit()}
    results.record({k: results.rounded(v) if isinstance(v, float) else v for k, v in f.items()} | where for f in FOUND)
    tables.write()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(BENCHMARKS)}; by default all")
    parser.add_argument("--record", action="store_true", help="keep the figures, and write the manual's tables anew")
    options = parser.parse_intermixed_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    try:
        for name in options.names or BENCHMARKS:
            importlib.import_module(f"bench_{name}").main()
    finally:
        if options.record:
            record()
