from itertools import product

import pytest
import torch
from torch import nn

from lehr import load
from lehr.testing import check_contract
from support import ROOT, example, record

FOLDER = ROOT / "examples" / "mvit"


mvit = example("mvit")


def test_at_stride_one_a_block_is_the_transformer_layer_of_torch(mvit):
    block = mvit.Block(12, 12, heads=3, q_stride=(1, 1, 1), kv_stride=(1, 1, 1))
    plain = nn.TransformerEncoderLayer(12, 3, 48, dropout=0, activation="gelu", batch_first=True, norm_first=True)
    plain.self_attn.in_proj_weight, plain.self_attn.in_proj_bias = block.qkv.weight, block.qkv.bias
    plain.self_attn.out_proj, plain.linear1, plain.linear2 = block.mix, block.mlp[0], block.mlp[2]
    tokens = torch.randn(2, 3, 4, 5, 12)
    torch.testing.assert_close(block(tokens).flatten(1, 3), plain(tokens.flatten(1, 3)))


def slow_pool(tokens, stride):
    """The maximum around every stride-th place of (time, y, x, dim) tokens, as (places, dim)."""
    windows = [
        [slice(max(place - step // 2, 0), place + step // 2 + 1) for place in range(0, side, step)]
        for side, step in zip(tokens.shape[:3], stride, strict=True)
    ]
    return torch.stack([tokens[window].amax((0, 1, 2)) for window in product(*windows)])


def test_with_strides_it_equals_a_plain_slow_version(mvit):
    q, k, v = torch.randn(3, 1, 4, 6, 8, 10)
    fast = mvit.pooled_attention(q, k, v, heads=2, q_stride=(1, 2, 2), kv_stride=(2, 2, 4))
    q, k, v = slow_pool(q[0], (1, 2, 2)), slow_pool(k[0], (2, 2, 4)), slow_pool(v[0], (2, 2, 4))
    heads = [(q[:, head] @ k[:, head].T / 5**0.5).softmax(1) @ v[:, head] for head in (slice(5), slice(5, 10))]
    torch.testing.assert_close(fast, torch.cat(heads, dim=1).view(1, 4, 3, 4, 10))


@pytest.mark.slow
def test_it_tells_the_direction_from_the_motion(lehr, mvit, tmp_path):
    short = ["trainer.max_steps=250", "trainer.val_check_interval=250", "model.dim=8", "model.lr=0.004"]
    lehr(
        "train",
        "--config-dir",
        FOLDER,
        "model=mvit",
        *short,
        "model.held_out=256",
        "seed=1",
        "logger=none",
        "run_dir=run",
    )
    metrics = record()["metrics"]
    assert metrics["test/accuracy"] > 0.8
    assert metrics["test/accuracy_of_one_frame"] == pytest.approx(1 / 8, abs=0.07)
    assert (tmp_path / "run" / "mvit.png").is_file()

    videos, labels = mvit.moving_shapes(64, seed=3).tensors
    backwards = load("run", config_dirs=[FOLDER]).model()(videos.flip(2)).argmax(1)
    assert (mvit.VELOCITIES[backwards] == -mvit.VELOCITIES[labels]).all(1).float().mean() > 0.75


@pytest.mark.slow
def test_it_resumes_exactly(tmp_path):
    check_contract(["model=mvit", "model.dim=2", "model.count=48", "model.held_out=8"], tmp_path, [FOLDER])
