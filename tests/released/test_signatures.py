"""A call that worked in a release still works, and still means the same."""

import pytest

from released.freeze import HERE
from released.signatures import breaks, find, from_line, plain_signature, signatures

FROZEN = [from_line(line) for line in (HERE / "signatures.txt").read_text().splitlines()]


def test_no_argument_has_gone_moved_or_changed_its_default():
    found = [(name, old, find(name)) for name, old in FROZEN]
    assert not [f"{name}: {why}" for name, old, now in found if old for why in breaks(old, plain_signature(now))]


def test_every_public_signature_is_frozen():
    assert not [name for name, now in signatures().items() if (name, now) not in FROZEN], (
        "python tests/released/freeze.py"
    )


@pytest.mark.parametrize(
    ("now", "why"),
    [
        ("f(a, b=1, d=2, *, c=None, e=3, **more)", []),
        ("f(a=0, b=1, c=None, **more)", []),
        ("f(a, *, c=None, **more)", ["b has gone"]),
        ("f(a, d=2, b=1, *, c=None, **more)", ["b has moved"]),
        ("f(a, *, b=1, c=None, **more)", ["b has moved"]),
        ("f(a, b=2, *, c, **more)", ["b has another default", "c has another default"]),
        ("f(a, b=1, *, c=None, d)", ["**more has gone", "d is new and required"]),
    ],
)
def test_what_counts_as_a_break(now, why):
    assert list(breaks(from_line("f(a, b=1, *, c=None, **more)")[1], from_line(now)[1])) == why
