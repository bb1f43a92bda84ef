from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lehr.tasks.text.blocks import Batch
from lehr.tasks.text.masking import DRAWS, Masking, fixed_draws
from lehr.tasks.text.vocabulary import SpecialIds

SPECIAL = SpecialIds(pad=0, unk=1, cls=2, sep=3, mask=4)
ORDINARY = torch.arange(1005) > 4


def batch_of(rows=1000, length=200, special_share=0.0):
    ids = torch.randint(5, 1005, (rows, length)).where(
        torch.rand(rows, length) >= special_share, torch.randint(4, (rows, length))
    )
    starts = torch.rand(rows, length) < 0.6
    starts[:, 0] = True
    segments = (torch.arange(length) >= length // 2).long().expand(rows, -1)
    return Batch(ids, starts, torch.ones_like(ids), segments, torch.arange(rows))


def masked(masking, batch):
    return masking.apply(batch, ORDINARY, SPECIAL, torch.rand(DRAWS, *batch.ids.shape))


@pytest.mark.parametrize("selection", ["token", "word", "span"])
@pytest.mark.parametrize(("rate", "shares"), [(0.15, (0.8, 0.1)), (0.4, (0.5, 0.3))])
def test_the_rates_of_each_mode(selection, rate, shares):
    batch = batch_of()
    seen, selected = masked(Masking(rate, *shares, selection), batch)
    assert selected.float().mean() == pytest.approx(rate, abs=0.008)
    is_mask, is_kept = (seen == SPECIAL.mask)[selected], (seen == batch.ids)[selected]
    found = [float(share.float().mean()) for share in (is_mask, ~is_mask & ~is_kept)]
    assert found == pytest.approx(shares, abs=0.01)
    assert seen[selected][~is_mask & ~is_kept].float().mean() == pytest.approx(504.5, abs=15)


def test_spans_have_a_geometric_number_of_words():
    batch = batch_of(length=2000)
    _, selected = masked(Masking(0.1, selection="span", mean_span=4), batch)
    runs = (selected & ~selected.roll(1, 1)).sum()
    assert (selected & batch.word_starts).sum() / runs == pytest.approx(4 / (1 - 0.1), rel=0.03)  # spans may touch


@pytest.mark.parametrize("drop_to", ["unknown", "random"])
def test_word_dropout_replaces_whole_unselected_words(drop_to):
    batch = batch_of()
    seen, selected = masked(Masking(selection="word", word_dropout=0.2, drop_to=drop_to), batch)
    dropped = seen != batch.ids
    assert dropped[~selected].float().mean() == pytest.approx(0.2, abs=0.005)
    assert ((seen == SPECIAL.unk) == (dropped & ~selected & (drop_to == "unknown"))).all()
    assert (dropped != dropped.roll(1, 1))[~batch.word_starts & ~selected].float().mean() < 0.001


def test_second_segment_mode_keeps_its_rate_there():
    batch = batch_of()
    _, selected = masked(Masking(second_segment_only=True), batch)
    assert not selected[:, :100].any() and selected[:, 100:].float().mean() == pytest.approx(0.15, abs=0.005)


@given(st.floats(0, 1), st.sampled_from(["token", "word", "span"]), st.integers(1, 12), st.sampled_from([0, 0.3, 1]))
def test_invariants(rate, selection, length, special_share):
    batch = batch_of(20, length, special_share)
    original = batch.ids.clone()
    seen, selected = masked(Masking(rate, 0.4, 0.4, selection), batch)
    is_text = ORDINARY[original]
    assert batch.ids.equal(original) and seen[~selected].equal(original[~selected])
    assert not selected[~is_text].any() and selected.any(1).equal(is_text.any(1))
    assert (ORDINARY[seen] | (seen == SPECIAL.mask))[selected].all()
    if selection != "token":
        assert (selected == selected.roll(1, 1))[~batch.word_starts & is_text & is_text.roll(1, 1)].all()


def test_evaluation_draws_are_uniform_and_depend_on_the_block_alone():
    draws = fixed_draws(torch.arange(500), 100)
    assert fixed_draws(torch.tensor([7, 3]), 60).equal(draws[:, [7, 3], :60])
    torch.testing.assert_close(draws.histc(10, 0, 1) / draws.numel(), torch.full((10,), 0.1), atol=0.003, rtol=0)
    assert (torch.corrcoef(draws.flatten(1)) - torch.eye(DRAWS)).abs().max() < 0.02


def test_the_baseline_is_a_distribution_that_trusts_what_it_sees():
    log_frequencies, every = torch.rand(1005).log_softmax(0), torch.arange(1005)
    for seen in (SPECIAL.mask, 77):
        losses, guesses = Masking().without_context(
            torch.full((1005,), seen), every, log_frequencies, ORDINARY, SPECIAL
        )
        assert (-losses).exp().sum() == pytest.approx(1) and guesses[0] == losses.argmin()
    assert guesses[0] == 77
    losses, _ = replace(Masking(), random_share=0.2).without_context(every, every, log_frequencies, ORDINARY, SPECIAL)
    torch.testing.assert_close(losses, -log_frequencies)
