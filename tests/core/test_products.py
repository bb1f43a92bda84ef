import pytest
import torch
from torch.nn.functional import linear as plain_linear

from lehr.core.kernels import plain_kernels
from lehr.nn import products

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")


@pytest.fixture
def shapes(monkeypatch):
    """Of the products that oneDNN is given, on whichever processor."""
    seen, onednn = [], products._onednn
    monkeypatch.setattr(products, "_onednn_beats_mkl", lambda: True)
    monkeypatch.setattr(products, "_onednn", lambda rows, *rest: seen.append(rows.shape) or onednn(rows, *rest))
    torch.manual_seed(0)
    return seen


def close(ours, exact):
    torch.testing.assert_close(ours.double(), exact, rtol=0, atol=1e-5 * float(exact.detach().abs().max()))


@pytest.mark.parametrize(("shape", "outputs"), [((512, 256), 64), ((3, 171, 64), 512), ((67, 300), 1001)])
@pytest.mark.parametrize("has_bias", [True, False])
def test_a_linear_layer_and_its_first_two_derivatives_are_torchs(shapes, shape, outputs, has_bias):
    given = [torch.randn(shape), torch.randn(outputs, shape[-1]), torch.randn(outputs)][: 2 + has_bias]

    def derivatives(layer, dtype):
        leaves = [each.to(dtype).requires_grad_() for each in given]
        result = layer(*leaves)
        first = torch.autograd.grad(result.square().sum(), leaves, retain_graph=True)
        of_a_sum = torch.autograd.grad(result.sum(), leaves, retain_graph=True)  # whose upstream has no strides
        again = torch.autograd.grad(result.square().sum(), leaves, create_graph=True)
        return result, *first, *of_a_sum, *torch.autograd.grad(sum(each.square().sum() for each in again), leaves)

    exact = derivatives(plain_linear, torch.float64)
    for ours, theirs in zip(derivatives(products.linear, torch.float32), exact, strict=True):
        close(ours, theirs)
    assert len(shapes) >= 5


@pytest.mark.parametrize("sides", [(1000, 400, 64), (64, 400, 1000)])
def test_a_product_is_right_however_its_factors_lie(shapes, sides):
    def layouts(rows, columns):
        return torch.randn(rows, columns), torch.randn(columns, rows).T, torch.randn(rows, 2 * columns)[:, ::2]

    for left in layouts(*sides[:2]):
        for right in layouts(*sides[1:]):
            result = products.product(left, right)
            close(result, left.double() @ right.double())
            assert result.is_contiguous()
    assert len(shapes) == 9


def test_rows_of_any_number_make_few_shapes(shapes):
    layer = products.Linear(128, 256)
    for rows in range(257, 513, 5):
        assert layer(torch.ones(rows, 128)).shape == (rows, 256)
    assert {rows for rows, _ in shapes} == set(range(288, 513, 32))


def test_autocast_transforms_and_tracing_get_torchs_product(shapes):
    layer, inputs = products.Linear(128, 256), torch.randn(2, 512, 128)
    with torch.autocast("cpu"):
        assert layer(inputs).dtype == torch.bfloat16
    with plain_kernels():
        exact = layer(inputs).double()
    close(torch.func.vmap(layer)(inputs), exact)
    close(torch.export.export(layer, (inputs,)).module()(inputs), exact)
    assert not shapes


@pytest.mark.parametrize(
    ("is_amd", "vectors", "expected"), [(True, "AVX512", True), (True, "AVX2", False), (False, "AVX512", False)]
)
def test_onednn_is_for_amds_processors_with_avx512_alone(monkeypatch, is_amd, vectors, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"sse4a": is_amd}, raising=False)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: vectors)
    monkeypatch.setattr(torch.backends.mkl, "is_available", lambda: True)
    assert products._onednn_beats_mkl.__wrapped__() is expected
