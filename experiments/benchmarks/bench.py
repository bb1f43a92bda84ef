"""`make bench`. Run it with nothing else on the machine."""

import argparse
import importlib

BENCHMARKS = ("transe", "bert", "vq", "steps", "overheads", "scale")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(BENCHMARKS)}; by default all")
    names = parser.parse_args().names or BENCHMARKS
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    for name in names:
        importlib.import_module(f"bench_{name}").main()
