import math
from collections import Counter

import pytest
import torch

from lehr import load
from lehr.testing import check_contract
from support import ROOT, example, record

pytest.importorskip("gymnasium")

FOLDER = ROOT / "examples" / "diayn"


diayn = example("diayn")


def test_the_room_passes_the_checks_of_gymnasium(diayn):
    from gymnasium.utils.env_checker import check_env

    check_env(diayn.Room(), skip_render_check=True)


def test_the_walls_stop_a_walk(diayn):
    room = diayn.Room(size=5, slip=0)
    room.reset(seed=0)
    assert [room.step(1)[0].tolist() for _ in range(3)] == [[3, 2], [4, 2], [4, 2]]


def test_skills_and_both_coordinates_are_one_hot(diayn):
    model = diayn.Diayn(skills=3, horizon=4, alpha=0.5, width=8, lr=0.01)
    assert torch.equal(model.one_hot(model.skill_space, [0, 1, 2]), torch.eye(3))
    cells, states, *_ = model.roll_out(torch.arange(3))
    assert torch.equal(states, torch.eye(11)[torch.from_numpy(cells[1:])].flatten(2))


def test_the_reward_is_zero_for_a_blind_guess_and_log_k_for_a_sure_one(diayn):
    skills = torch.arange(5)
    torch.testing.assert_close(diayn.diversity_reward(torch.zeros(5, 5), skills), torch.zeros(5))
    torch.testing.assert_close(diayn.diversity_reward(50 * torch.eye(5), skills), torch.full((5,), math.log(5)))


def test_an_advantage_compares_what_follows_with_episodes_of_the_same_skill(diayn):
    rewards = torch.tensor([[1.0, 7.0, 3.0], [2.0, 7.0, 6.0]])
    assert diayn.advantages(rewards, torch.tensor([0, 1, 0])).tolist() == [[-3, 0, 3], [-2, 0, 2]]


@pytest.mark.slow
def test_the_discriminator_tells_the_skills_apart(lehr, diayn, tmp_path):
    short = ["trainer.max_steps=200", "trainer.val_check_interval=200", "seed=1", "logger=none", "run_dir=run"]
    lehr("train", "--config-dir", FOLDER, "model=diayn", *short)
    metrics = record()["metrics"]
    assert metrics["test/accuracy"] > 0.8 and metrics["test/chance"] == 1 / 8
    assert 2 < metrics["test/bits"] <= math.log2(8)
    assert (tmp_path / "run" / "diayn.png").is_file()

    # Counting, with no discriminator: the information in the last cell, which the reward bounds from below.
    skills = torch.arange(8).repeat(100)
    ends = [tuple(cell) for cell in load("run", config_dirs=[FOLDER]).model().roll_out(skills)[0][-1]]
    visits, joint = Counter(ends), Counter(zip(ends, skills.tolist(), strict=True))
    bits = sum(count / len(ends) * math.log2(8 * count / visits[cell]) for (cell, _), count in joint.items())
    assert bits == pytest.approx(metrics["test/bits"], abs=0.25)


@pytest.mark.slow
def test_it_resumes_exactly_though_the_world_is_random(tmp_path):
    tiny = ["model.skills=2", "model.horizon=2", "model.width=8", "trainer.limit_train_batches=3"]
    check_contract(["model=diayn", *tiny], tmp_path, [FOLDER])
