"""From a command line to a plain config, through Hydra. It needs no torch, so mistakes are answered at once.

Start with `composition`. It asks `presets` or `project` to choose files from the `catalog`, and then `resolving`.
"""

from lehr.config.amending import amend
from lehr.config.catalog import Catalog
from lehr.config.composition import compose
from lehr.values import Config

__all__ = ["Catalog", "Config", "amend", "compose"]
