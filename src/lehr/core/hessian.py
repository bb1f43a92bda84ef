"""Second derivatives through Hessian-vector products, which never build the Hessian."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


class Hessian:
    """The Hessian of a loss computed inside `kernels.plain_kernels()`. It leaves the weights' `.grad` alone."""

    def __init__(self, loss: Tensor, weights: Sequence[Tensor]) -> None:
        self.weights = list(weights)
        self.gradients = torch.autograd.grad(loss, self.weights, create_graph=True, materialize_grads=True)

    def times(self, vectors: Sequence[Tensor]) -> Sequence[Tensor]:
        slope = _dot(self.gradients, vectors)
        if not slope.requires_grad:  # the loss is linear
            return [torch.zeros_like(weight) for weight in self.weights]
        products = torch.autograd.grad(slope, self.weights, retain_graph=True, materialize_grads=True)
        return [product.detach() for product in products]

    def signs(self, generator: torch.Generator | None = None) -> list[Tensor]:
        """A Rademacher probe: ±1 for each weight. Without a generator, it is drawn where the weight is."""
        bits = (
            torch.randint(2, weight.shape, generator=generator, device=(generator or weight).device)
            for weight in self.weights
        )
        return [(2 * drawn - 1).to(weight) for drawn, weight in zip(bits, self.weights, strict=True)]

    def diagonal_sample(self, generator: torch.Generator | None = None) -> list[Tensor]:
        """z ⊙ Hz for a probe z. Its mean is the diagonal, so its sum's is the trace (Hutchinson 1989)."""
        probe = self.signs(generator)
        return [z * product for z, product in zip(probe, self.times(probe), strict=True)]

    def trace(self, tolerance: float, most_probes: int, generator: torch.Generator) -> tuple[Tensor, float, int]:
        """The trace of each weight's block, the standard error of their sum, and the number of probes.

        It stops, after at least 8, once that error is within `tolerance` of the estimate's absolute value.
        """
        samples: list[list[float]] = []
        while True:
            samples.append([float(part.sum()) for part in self.diagonal_sample(generator)])
            table = torch.tensor(samples, dtype=torch.float64)
            error = float(table.sum(1).std()) / math.sqrt(len(samples)) if len(samples) > 1 else math.inf
            if len(samples) >= most_probes or (len(samples) >= 8 and error <= tolerance * abs(table.sum(1).mean())):
                return table.mean(0), error, len(samples)

    def top_eigenvalue(self, iterations: int, generator: torch.Generator) -> float:
        """The most positive eigenvalue, by Lanczos's method."""
        vector, previous = self.signs(generator), [torch.zeros_like(weight) for weight in self.weights]
        length, diagonal, beside = math.sqrt(_dot(vector, vector)), [], []
        for _ in range(iterations):
            vector = [part / length for part in vector]
            product = self.times(vector)
            diagonal.append(float(_dot(product, vector)))
            rest = [p - diagonal[-1] * v - length * u for p, v, u in zip(product, vector, previous, strict=True)]
            vector, previous, length = rest, vector, math.sqrt(_dot(rest, rest))
            if not length > 1e-5 * max(map(abs, diagonal)):  # the space is exhausted
                break
            beside.append(length)
        matrix = torch.tensor(diagonal).double().diag() + torch.tensor(beside[: len(diagonal) - 1]).double().diag(-1)
        return float(torch.linalg.eigvalsh(matrix)[-1]) if matrix.isfinite().all() else math.nan


def _dot(these: Sequence[Tensor], those: Sequence[Tensor]) -> Tensor:
    return torch.stack([(one * other).sum() for one, other in zip(these, those, strict=True)]).sum()
