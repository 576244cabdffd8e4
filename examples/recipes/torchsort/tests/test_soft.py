import os

import pytest
import torch
import torchsort

DEVICE = os.environ.get("PIPELINE_DEVICE", "cpu")


def test_rank():
    x = torch.tensor([[8.0, 0, 5, 3]], device=DEVICE)
    assert torchsort.soft_rank(x, regularization_strength=0.1).tolist() == [pytest.approx([4, 1, 3, 2])]


def test_sort():
    x = torch.tensor([[8.0, 0, 5, 3]], device=DEVICE)
    assert torchsort.soft_sort(x, regularization_strength=0.1).tolist() == [pytest.approx([0, 3, 5, 8], abs=1e-4)]


@pytest.mark.parametrize("function", [torchsort.soft_rank, torchsort.soft_sort])
def test_gradient(function):
    torch.manual_seed(0)
    x = torch.randn(2, 5, dtype=torch.float64).to(DEVICE).requires_grad_()
    assert torch.autograd.gradcheck(function, [x], atol=1e-3)
