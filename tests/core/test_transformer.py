import pytest
import torch

from lehr.nn import transformer


@pytest.mark.parametrize("length", [1, 7, 64])
def test_short_causal_attention_and_its_gradient_are_torchs(monkeypatch, length):
    torch.manual_seed(0)
    block = transformer.Block(12, 3, 20, 0.0, norm_first=True).double()
    states = torch.randn(2, length, 12, dtype=torch.float64, requires_grad=True)

    def outputs():
        result = block(states, causal=True)
        return result, *torch.autograd.grad(result.square().sum(), [states, *block.parameters()])

    with monkeypatch.context() as patch:
        patch.delattr(transformer, "scaled_dot_product_attention")
        ours = outputs()
    monkeypatch.setattr(transformer, "_SHORT", 0)
    torch.testing.assert_close(ours, outputs())
