"""Matrix products by oneDNN on AMD's processors with AVX-512, half of whose speed torch's usual MKL leaves unused."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

_LEAST_MULTIPLICATIONS = 2**23
_LEAST_SIDE = 64


class Linear(nn.Linear):
    """`nn.Linear`, by the faster library where there is one."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `torch.nn.functional.linear`, up to rounding."""
    if not _is_faster(inputs, weight):
        return nn.functional.linear(inputs, weight, bias)
    rows = inputs.flatten(0, -2)
    # oneDNN compiles and keeps a kernel for each shape. Rounding up leaves eight shapes to each doubling.
    if spare := -len(rows) % (1 << len(rows).bit_length() - 4):
        outputs = _Linear.apply(torch.cat([rows, rows.new_zeros(spare, rows.shape[1])]), weight, bias)[:-spare]
    else:
        outputs = _Linear.apply(rows, weight, bias)
    return outputs.unflatten(0, inputs.shape[:-1])


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` without a gradient or autocast, for matrices whose shapes recur."""
    if _is_faster(left, right.T):
        return _product(left, right)
    return torch.mm(left, right, out=left.new_empty(len(left), right.shape[1]))


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return _onednn(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        times = torch.mm if torch.is_grad_enabled() else _product  # which it is for a second derivative
        return (
            times(upstream, weight) if wanted[0] else None,
            times(upstream.T, rows) if wanted[1] else None,
            upstream.sum(0) if wanted[2] else None,
        )


def _product(left: Tensor, right: Tensor) -> Tensor:
    # The first factor is copied if it lies column by column, so the smaller one goes first.
    if not left.is_contiguous() and right.numel() + len(left) * right.shape[1] < left.numel():
        return _onednn(right.T, left).T.contiguous()
    return _onednn(left, right.T)


def _onednn(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(rows.contiguous(), weight, bias, "none", [], "")


def _is_faster(inputs: Tensor, weight: Tensor) -> bool:
    """Whether to use oneDNN. Whatever traces or transforms a model is given torch's own product."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active():
        return False
    return (
        inputs.numel() * len(weight) >= _LEAST_MULTIPLICATIONS
        and min(*weight.shape, inputs.numel() // weight.shape[1]) >= _LEAST_SIDE
        and all(each.is_cpu and each.dtype == torch.float32 for each in (inputs, weight))
        and bool(torch.backends.mkldnn.enabled)
        and not torch.is_autocast_enabled("cpu")
        and _onednn_beats_mkl()
    )


@functools.cache
def _onednn_beats_mkl() -> bool:
    """Only AMD's processors have SSE4a; older versions of torch cannot tell. On those with AVX2 alone, MKL is ahead."""
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    is_suited = bool(capabilities.get("sse4a")) and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_suited and torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
