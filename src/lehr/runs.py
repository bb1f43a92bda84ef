"""The released package `lehr.runs`, whose modules have moved; see `lehr.released`."""

import sys

from lehr.released import MOVED, MOVED_CLASSES, MovedModule

for _old in sorted(MOVED.keys() - MOVED_CLASSES.keys()):
    _parent, _, _name = _old.rpartition(".")
    sys.modules[_old] = MovedModule(_old)
    setattr(sys.modules[_parent], _name, sys.modules[_old])
