import torch
from hypothesis import given
from hypothesis import strategies as st

from lehr.core.batches import TrainingOrder, evaluation_batches

sizes, batch_sizes, world_sizes = st.integers(1, 60), st.integers(1, 12), st.integers(1, 4)


@given(sizes, batch_sizes, world_sizes)
def test_an_epoch_shows_every_example_and_has_no_empty_batch(size, batch_size, world_size):
    orders = [TrainingOrder(size, batch_size, 0, rank, world_size) for rank in range(world_size)]
    batches = [order.indices(number) for order in orders for number in range(order.batches_per_epoch)]
    shown = torch.cat(batches).tolist()
    assert all(0 < len(batch) <= batch_size for batch in batches)
    assert set(shown) == set(range(size)) and len(shown) < size + world_size


def test_a_batch_depends_on_its_number_and_the_seed_alone():
    walked = TrainingOrder(50, 10, seed=0)
    batches = [walked.indices(number).tolist() for number in range(12)]
    assert TrainingOrder(50, 10, seed=0).indices(11).tolist() == batches[11]
    assert batches[0] != batches[5]
    assert TrainingOrder(50, 10, seed=1).indices(0).tolist() != batches[0]


@given(sizes, batch_sizes, world_sizes)
def test_evaluation_shares_hold_each_example_once(size, batch_size, world_size):
    shares = [evaluation_batches(size, batch_size, rank, world_size) for rank in range(world_size)]
    assert len({len(share) for share in shares}) == 1
    assert sorted(i for share in shares for batch in share if batch is not None for i in batch.tolist()) == [
        *range(size)
    ]
