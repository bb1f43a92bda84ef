"""A Potts model, p(s) ∝ exp(Σ_i h_i(s_i) + Σ_i<j J_ij(s_i, s_j)), fitted by pseudo-likelihood (Ekeberg et al. 2013).

Each site is predicted from all the others, which needs no partition function. Strong couplings mark the sites in
contact. Mutual information, the baseline, also marks those that only share a neighbour.

lehr train --config-dir examples/potts model=potts
"""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot
from torch.utils.data import DataLoader, TensorDataset


def symmetric(weights: Tensor) -> Tensor:
    """Couplings (sites, sites, states, states) with J_ij(a, b) = J_ji(b, a) and J_ii = 0."""
    apart = 1 - torch.eye(len(weights), device=weights.device)
    return (weights + weights.permute(1, 0, 3, 2)) / 2 * apart[:, :, None, None]


def conditional_logits(sequences: Tensor, fields: Tensor, couplings: Tensor) -> Tensor:
    """h_i(a) + Σ_j J_ij(a, s_j), as (batch, sites, states), for sequences (batch, sites) and fields (sites, states)."""
    return fields + torch.einsum("ijab,njb->nia", couplings, one_hot(sequences, fields.shape[1]).to(couplings))


def pseudo_loss(sequences: Tensor, fields: Tensor, couplings: Tensor) -> Tensor:
    """The mean of -log p(s_i | the other sites)."""
    return cross_entropy(conditional_logits(sequences, fields, couplings).mT, sequences)


def coupling_strength(couplings: Tensor) -> Tensor:
    """(sites, sites) norms of the J_ij, without their row and column means, which the fields could carry as well."""
    centred = couplings - couplings.mean(2, keepdim=True)
    return torch.linalg.matrix_norm(centred - centred.mean(3, keepdim=True))


def mutual_information(sequences: Tensor) -> Tensor:
    """Σ_ab f_ij(a, b) log(f_ij(a, b) / f_i(a) f_j(b)) of the sequences' frequencies, as (sites, sites)."""
    hot = one_hot(sequences).float()
    joint, single = torch.einsum("nia,njb->ijab", hot, hot) / len(hot), hot.mean(0)
    entropy = torch.special.entr(single).sum(1)
    return entropy[:, None] + entropy - torch.special.entr(joint).sum((2, 3))


def strongest(scores: Tensor, count: int) -> Tensor:
    """The sites i < j of the `count` pairs that score highest, as (2, count)."""
    pairs = torch.triu_indices(len(scores), len(scores), 1, device=scores.device)
    return pairs[:, scores[pairs[0], pairs[1]].topk(count).indices]


def gibbs(count: int, fields: Tensor, couplings: Tensor, dice: torch.Generator, sweeps: int = 50) -> Tensor:
    """(count, sites) sequences, each the end of its own chain, which redraws one site at a time."""
    sequences = torch.randint(fields.shape[1], (count, len(fields)), generator=dice)
    neighbours = [row.any((1, 2)).nonzero()[:, 0] for row in couplings]
    for site, near in list(enumerate(neighbours)) * sweeps:
        logits = fields[site] + couplings[site].mT[near, sequences[:, near]].sum(1)
        sequences[:, site] = (logits - (-torch.rand(logits.shape, generator=dice).log()).log()).argmax(1)
    return sequences


class Potts(LightningModule):
    def __init__(self, sites: int, states: int, contacts: int, sequences: int, penalty: float, lr: float) -> None:
        super().__init__()
        self.count, self.penalty, self.lr = contacts, penalty, lr
        self.fields = nn.Parameter(torch.zeros(sites, states))
        self.weights = nn.Parameter(torch.zeros(sites, sites, states, states))
        dice, planted = torch.Generator().manual_seed(0), torch.zeros(self.weights.shape)
        i, j = strongest(torch.rand(sites, sites, generator=dice), contacts)
        sizes = 0.6 + 2.4 * torch.rand(contacts, 1, 1, generator=dice)  # weak contacts hide among strong ones' echoes
        planted[i, j] = sizes * torch.randn(contacts, states, states, generator=dice)
        self.true_couplings = nn.Buffer(symmetric(planted))
        self.true_fields = nn.Buffer(-self.true_couplings.mean(3).sum(1))  # so that no site sticks in one state
        drawn = gibbs(sequences, self.true_fields, self.true_couplings, dice)
        self.train_set, self.val_set, self.test_set = drawn.tensor_split([sequences * 8 // 10, sequences * 9 // 10])
        self.information = nn.Buffer(mutual_information(self.train_set))

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        couplings = symmetric(self.weights)
        loss = pseudo_loss(batch[0], self.fields, couplings)
        self.log("train/loss", loss)
        return loss + self.penalty * couplings.square().sum() / len(couplings)

    def predicted_contacts(self) -> dict[str, Tensor]:
        scores = {"couplings": coupling_strength(symmetric(self.weights)), "information": self.information}
        return {name: strongest(score, self.count) for name, score in scores.items()}

    def evaluate(self, split: str, sequences: Tensor) -> None:
        self.log(f"{split}/loss", pseudo_loss(sequences, self.fields, symmetric(self.weights)))
        self.log(f"{split}/planted_loss", pseudo_loss(sequences, self.true_fields, self.true_couplings))
        for name, (i, j) in self.predicted_contacts().items():
            self.log(f"{split}/{name}_precision", self.true_couplings[i, j].any((1, 2)).float().mean())

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.evaluate("val", *batch)

    def test_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self.evaluate("test", *batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.lr)

    def train_dataloader(self) -> DataLoader:
        return DataLoader(TensorDataset(self.train_set), batch_size=500, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(TensorDataset(self.val_set), batch_size=500)

    def test_dataloader(self) -> DataLoader:
        return DataLoader(TensorDataset(self.test_set), batch_size=500)

    def figure(self) -> Figure:
        figure, planted = Figure(figsize=(8, 3.4), layout="constrained"), self.true_couplings.any((2, 3)).cpu()
        for axes, (name, pairs) in zip(figure.subplots(1, 2), self.predicted_contacts().items(), strict=True):
            i, j = torch.cat([pairs, pairs.flip(0)], dim=1).cpu()
            axes.imshow(planted, cmap="Greys", vmax=3)
            axes.scatter(j, i, s=8, c=["C0" if hit else "C3" for hit in planted[i, j]])
            axes.set(xlabel="site", ylabel="site", title=f"Top pairs by {name}")
        return figure

    def on_test_end(self) -> None:
        self.figure().savefig(Path(self.trainer.default_root_dir, "potts.png"))
