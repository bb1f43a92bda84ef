"""The same as `lehr train`. Try `python train.py --help`."""

import sys

from lehr.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
