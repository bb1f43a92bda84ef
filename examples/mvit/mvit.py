"""MViT (Fan et al. 2021, "Multiscale vision transformers"), which tells where a shape in a video is going.

Attention pools its keys and values over space and time, which makes it cheap, and its queries, which shrinks the grid
from stage to stage while the channels grow. The videos wrap around, so no single frame tells the direction.

lehr train --config-dir examples/mvit model=mvit
"""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, max_pool3d, pad, scaled_dot_product_attention
from torch.utils.data import DataLoader, TensorDataset

FRAMES, SIZE = 8, 16
ARROWS = "→↗↑↖←↙↓↘"
VELOCITIES = torch.tensor([[0, 1], [-1, 1], [-1, 0], [-1, -1], [0, -1], [1, -1], [1, 0], [1, 1]])  # (down, right)
Stride = tuple[int, int, int]


def moving_shapes(count: int, seed: int) -> TensorDataset:
    """Noisy (1, time, y, x) videos of a diamond, disc or square that moves a pixel a frame, and its direction."""
    dice = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % len(ARROWS)
    centres = SIZE * torch.rand(count, 1, 2, generator=dice) + torch.arange(FRAMES)[:, None] * VELOCITIES[labels, None]
    dy, dx = ((torch.arange(SIZE) - centres[..., None]) % SIZE - SIZE / 2).abs().unbind(2)
    power = torch.tensor([1, 2, 8])[torch.randint(3, (count, 1, 1, 1), generator=dice)]
    videos = (dy[..., None] ** power + dx[..., None, :] ** power < 3.0**power).float()
    return TensorDataset((videos + 0.2 * torch.randn(videos.shape, generator=dice))[:, None], labels)


def pool(tokens: Tensor, stride: Stride) -> Tensor:
    """Max-pool (batch, time, y, x, dim) tokens. A window is one longer than its stride, but stride 1 pools nothing."""
    window = [step + 1 if step > 1 else 1 for step in stride]
    return max_pool3d(tokens.movedim(4, 1), window, stride, [side // 2 for side in window]).movedim(1, 4)


def pooled_attention(q: Tensor, k: Tensor, v: Tensor, heads: int, q_stride: Stride, kv_stride: Stride) -> Tensor:
    """softmax(P(q) P(k)ᵀ / √d) P(v) in each head, from (batch, time, y, x, dim) tokens to the grid of P(q)."""
    q, k, v = pool(q, q_stride), pool(k, kv_stride), pool(v, kv_stride)
    by_head = [part.flatten(1, 3).unflatten(2, (heads, -1)).transpose(1, 2) for part in (q, k, v)]
    return scaled_dot_product_attention(*by_head).transpose(1, 2).reshape(q.shape)


class Block(nn.Module):
    """A pre-norm transformer block. Its skip paths are pooled like the queries, and widened like the output."""

    def __init__(self, dim: int, out: int, heads: int, q_stride: Stride, kv_stride: Stride) -> None:
        super().__init__()
        self.heads, self.q_stride, self.kv_stride = heads, q_stride, kv_stride
        self.norm1, self.qkv, self.mix = nn.LayerNorm(dim), nn.Linear(dim, 3 * dim), nn.Linear(dim, dim)
        self.norm2, self.skip = nn.LayerNorm(dim), nn.Linear(dim, out) if out != dim else nn.Identity()
        self.mlp = nn.Sequential(nn.Linear(dim, 4 * dim), nn.GELU(), nn.Linear(4 * dim, out))

    def forward(self, tokens: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm1(tokens)).chunk(3, dim=4)
        attended = pooled_attention(q, k, v, self.heads, self.q_stride, self.kv_stride)
        tokens = pool(tokens, self.q_stride) + self.mix(attended)
        return self.skip(tokens) + self.mlp(self.norm2(tokens))


class MViT(LightningModule):
    def __init__(self, dim: int = 16, lr: float = 0.002, count: int = 4096, held_out: int = 512) -> None:
        super().__init__()
        self.lr, self.count, self.held_out = lr, count, held_out
        self.cubes = nn.Conv3d(1, dim, (3, 5, 5), stride=2, padding=(1, 2, 2))
        self.when = nn.Parameter(0.02 * torch.randn(FRAMES // 2, 1, 1, dim))
        self.where = nn.Parameter(0.02 * torch.randn(SIZE // 2, SIZE // 2, dim))
        self.blocks = nn.Sequential(  # the grid goes from 4 × 8 × 8 to 4 × 2 × 2, and the keys are always 4 × 2 × 2
            Block(dim, 2 * dim, heads=1, q_stride=(1, 1, 1), kv_stride=(1, 4, 4)),
            Block(2 * dim, 4 * dim, heads=2, q_stride=(1, 2, 2), kv_stride=(1, 4, 4)),
            Block(4 * dim, 4 * dim, heads=4, q_stride=(1, 2, 2), kv_stride=(1, 2, 2)),
        )
        self.head = nn.Sequential(nn.LayerNorm(4 * dim), nn.Linear(4 * dim, len(ARROWS)))

    def forward(self, videos: Tensor) -> Tensor:
        tokens = self.cubes(videos).movedim(1, 4) + self.when + self.where
        return self.head(self.blocks(tokens).mean((1, 2, 3)))

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        loss = cross_entropy(self(batch[0]), batch[1])
        self.log("train/loss", loss)
        return loss

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        split, (videos, labels) = "test" if self.trainer.testing else "val", batch
        logits, still = self(videos), self(videos[:, :, :1].expand_as(videos))
        self.log(f"{split}/loss", cross_entropy(logits, labels))
        self.log(f"{split}/accuracy", (logits.argmax(1) == labels).float().mean())
        self.log(f"{split}/accuracy_of_one_frame", (still.argmax(1) == labels).float().mean())

    test_step = validation_step

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.lr)

    def train_dataloader(self) -> DataLoader:
        return DataLoader(moving_shapes(self.count, seed=0), batch_size=16, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(moving_shapes(self.held_out, seed=1), batch_size=64)

    def test_dataloader(self) -> DataLoader:
        return DataLoader(moving_shapes(self.held_out, seed=2), batch_size=64)

    @torch.no_grad()
    def figure(self) -> Figure:
        videos = moving_shapes(3, seed=2).tensors[0]
        chances, guesses = self(videos.to(self.device)).softmax(1).max(1)
        figure = Figure(figsize=(8, 3.2), layout="constrained")
        axes = figure.subplots()
        strips = pad(videos[:, 0], [1, 1, 1, 1], value=torch.nan).transpose(1, 2).flatten(2)
        axes.imshow(strips.flatten(0, 1), "gray")
        names = [f"{ARROWS[guess]} {chance:.0%}" for guess, chance in zip(guesses, chances, strict=True)]
        axes.set_xticks((torch.arange(FRAMES) + 0.5) * (SIZE + 2), map(str, range(FRAMES)))
        axes.set_yticks((torch.arange(len(videos)) + 0.5) * (SIZE + 2), names)
        axes.set(xlabel="frame", ylabel="the model's answer")
        return figure

    def on_test_end(self) -> None:
        self.figure().savefig(Path(self.trainer.default_root_dir, "mvit.png"))
