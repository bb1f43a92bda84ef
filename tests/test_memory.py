from types import SimpleNamespace

import psutil

from lehr.memory import HeapLimit


def test_the_heap_is_handed_back_only_when_it_outgrows_a_fresh_step(monkeypatch):
    resident, handed_back_at = SimpleNamespace(rss=0), []
    monkeypatch.setattr(psutil.Process, "memory_info", lambda self: resident)
    monkeypatch.setattr(HeapLimit, "hand_back", staticmethod(lambda: handed_back_at.append(resident.rss)))
    limit = HeapLimit()
    # A step needs 1,000 at first, and 2,000 later. After 1,101 a smaller batch does not lower the limit.
    for resident.rss in (400, 1000, 1099, 1101, 700, 1050, 2000, 2001, 2200, 2202):
        limit.before_step()
    assert handed_back_at == [400, 1101, 2000, 2202]
