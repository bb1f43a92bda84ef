"""A VAE for the counts of genes in cells, with a zero-inflated negative binomial, after scVI (Lopez et al. 2018).

The decoder gives each gene's share of the cell's total, so the code need not carry how deeply a cell was read. The
cells' lines only judge the codes. `model.counts` and `model.metadata` take CSV files in place of the simulated cells.

lehr train --config-dir examples/count_vae model=count_vae
"""

import csv
import io
from pathlib import Path

import numpy as np
import pyarrow
import torch
from matplotlib.figure import Figure
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import logsigmoid
from torch.utils.data import DataLoader, TensorDataset


def zinb_log_prob(x: Tensor, log_mean: Tensor, log_shape: Tensor, dropout: Tensor) -> Tensor:
    """log(π [x = 0] + (1 - π) NB(x)), with π = sigmoid(dropout), and NB of mean μ and variance μ + μ² / θ."""
    shape, odds = log_shape.exp(), log_mean - log_shape
    ways = (x + shape).lgamma() - shape.lgamma() - (x + 1).lgamma()
    counted = logsigmoid(-dropout) + ways + shape * logsigmoid(-odds) + x * logsigmoid(odds)
    return counted.where(x > 0, counted.logaddexp(logsigmoid(dropout)))


def log_shares(counts: Tensor) -> Tensor:
    """log(1 + counts in 10,000) of (cells, genes) counts."""
    return (1e4 * counts / counts.sum(1, keepdim=True).clamp(min=1)).log1p()


def simulate(cells: int = 600, genes: int = 1000) -> tuple[np.ndarray, list[str]]:
    """Counts (cells, genes) of three lines, at depths that vary tenfold and with a fifth lost; and the lines."""
    dice, lines = np.random.default_rng(0), np.arange(cells) % 3
    means = np.exp(dice.normal(0, 1, genes) + dice.normal(0, 0.4, (3, genes))[lines] + dice.uniform(0, 2.3, (cells, 1)))
    return dice.negative_binomial(3, 3 / (3 + means)) * (dice.random(means.shape) > 0.2), [f"line {n}" for n in lines]


def rows_of(path: str) -> list[list[str]]:
    """Of a CSV file, gzipped or not."""
    text = io.TextIOWrapper(pyarrow.input_stream(path), "utf-8-sig")
    rows = [[cell.strip() for cell in row] for row in csv.reader(text, skipinitialspace=True) if any(row)]
    if len(rows) < 2 or len(rows[-1]) < 2:
        raise ValueError(f"{path} needs one header line, and then rows of a name and values, with commas between.")
    return rows


def read(counts: str, metadata: str, column: str) -> tuple[np.ndarray, list[str]]:
    """The same from tables of genes by cells and of cells by facts. R's header lacks the names' column."""
    (cells, *genes), (facts, *rows) = rows_of(counts), rows_of(metadata)
    for gene in (
        gene for gene in genes if len(gene) != len(genes[-1]) or not "".join(gene[1:]).isdigit() or "" in gene
    ):
        raise ValueError(f"{counts}: the row of {gene[0]!r} needs a whole count for each cell, under one header line.")
    if column not in facts:
        raise ValueError(f"{metadata} has no column {column!r}. Its first line has {facts}.")
    lines, cells = {row[0]: row[facts.index(column) - len(facts)] for row in rows}, cells[1 - len(genes[0]) :]
    for cell in (cell for cell in cells if not lines.get(cell)):
        raise ValueError(f"{metadata} needs a row that starts with the cell {cell!r}, and has its {column}.")
    return np.array([gene[1:] for gene in genes], dtype=np.float32).T, [lines[cell] for cell in cells]


class CountVAE(LightningModule):
    def __init__(self, counts: str | None, metadata: str | None, column: str, genes: int, latent: int) -> None:
        super().__init__()
        if bool(counts) != bool(metadata):
            raise ValueError("Give both counts and metadata, or neither.")
        table, lines = read(counts, metadata, column) if counts and metadata else simulate()
        self.names, labels = np.unique(lines, return_inverse=True)
        order = torch.randperm(len(table), generator=torch.Generator().manual_seed(0))
        x, y, parts = torch.tensor(table).float(), torch.tensor(labels), (len(order) * 6 // 10, len(order) * 8 // 10)
        train, val, test = order.tensor_split(parts)
        x = x[:, log_shares(x[train]).var(0).topk(genes).indices]
        self.train_set, self.val_set, self.test_set = (
            TensorDataset(x[cells], y[cells]) for cells in (train, val, test)
        )
        self.centre, self.log_shape = nn.Buffer(log_shares(x[train]).mean(0)), nn.Parameter(torch.zeros(genes))
        self.encoder = nn.Sequential(nn.Dropout(0.2), nn.Linear(genes, 64), nn.SiLU(), nn.Linear(64, 2 * latent))
        self.decoder = nn.Sequential(nn.Linear(latent, 64), nn.SiLU(), nn.Linear(64, 2 * genes))

    def forward(self, counts: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the log-variance of each cell's code."""
        return self.encoder((log_shares(counts.to(self.device)) - self.centre) / 4).chunk(2, dim=1)

    def loss(self, counts: Tensor) -> Tensor:
        """KL(q(z | x) ‖ N(0, I)) - E log p(x | z), in nats for each count."""
        mean, log_variance = self(counts)
        shares, dropout = self.decoder(mean + (log_variance / 2).exp() * torch.randn_like(mean)).chunk(2, dim=1)
        log_mean = shares.log_softmax(1) + counts.sum(1, keepdim=True).clamp(min=1).log()
        kl = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
        return (kl - zinb_log_prob(counts, log_mean, self.log_shape, dropout).sum()) / counts.numel()

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        self.log("train/loss", loss := self.loss(batch[0]))
        return loss

    def evaluate(self, split: str, counts: Tensor, lines: Tensor) -> None:
        """A cell is given the line of the training cell with the nearest code; the baseline, the commonest line."""
        known, known_lines = (tensor.to(self.device) for tensor in self.train_set.tensors)
        guesses = known_lines[torch.cdist(self(counts)[0], self(known)[0]).argmin(1)]
        self.log_dict({f"{split}/loss": self.loss(counts), f"{split}/accuracy": (guesses == lines).float().mean()})
        self.log(f"{split}/commonest_accuracy", (known_lines.mode().values == lines).float().mean())

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.evaluate("val", *batch)

    def test_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.evaluate("test", *batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.003)

    def train_dataloader(self) -> DataLoader:
        return DataLoader(self.train_set, batch_size=32, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(self.val_set, batch_size=256)

    def test_dataloader(self) -> DataLoader:
        return DataLoader(self.test_set, batch_size=256)

    def figure(self) -> Figure:
        figure, splits = (
            Figure(figsize=(8, 3), layout="constrained"),
            {"Training": self.train_set, "Test": self.test_set},
        )
        for axes, (split, cells) in zip(figure.subplots(1, 2, sharex=True, sharey=True), splits.items(), strict=True):
            codes = self(cells.tensors[0])[0].detach().cpu()
            for line, name in enumerate(self.names):
                axes.plot(*codes[cells.tensors[1] == line, :2].T, ".", label=name)
            axes.set(xlabel="code 1", ylabel="code 2", title=f"{split} cells")
        figure.legend(handles=axes.lines, loc="outside right center")
        return figure

    def on_test_end(self) -> None:
        self.figure().savefig(Path(self.trainer.default_root_dir, "count_vae.png"))
