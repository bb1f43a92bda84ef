"""Complex vectors that are stored as real ones: each real part next to its imaginary part, as NumPy has them.

torch's complex type is quicker on the CPU. Elsewhere its support is partial, as in 16 bits, so real numbers serve.
"""

import torch
from torch import Tensor

from lehr.core.kernels import fused_kernels_apply
from lehr.tasks.graph.distances import root


def product(left: Tensor, right: Tensor) -> Tensor:
    if fused_kernels_apply(left, right):
        return torch.view_as_real(as_complex(left) * as_complex(right)).flatten(-2)
    (a, b), (c, d) = _pairs(left).unbind(-1), _pairs(right).unbind(-1)
    return torch.stack([a * c - b * d, a * d + b * c], dim=-1).flatten(-2)


def conjugate(vectors: Tensor, where: Tensor | bool = True) -> Tensor:
    """`where` is (batch, 1), for only some of the rows."""
    is_imaginary = torch.arange(vectors.shape[-1], device=vectors.device) % 2
    return vectors * (1 - 2 * is_imaginary * where).to(vectors.dtype)


def unit(vectors: Tensor) -> Tensor:
    """Each number divided by its modulus."""
    if fused_kernels_apply(vectors):
        return torch.view_as_real(as_complex(vectors).sgn()).flatten(-2)
    return (_pairs(vectors) / root(_pairs(vectors).square().sum(-1, keepdim=True))).flatten(-2)


def as_complex(vectors: Tensor) -> Tensor:
    return torch.view_as_complex(_pairs(vectors))


def _pairs(vectors: Tensor) -> Tensor:
    return vectors.unflatten(-1, (-1, 2))
