import pytest
import torch

from tests.standin.tensor import Counting, is_installed


@pytest.fixture(autouse=True)
def counted(monkeypatch):
    """On a real GPU: count operations as the stand-in does, and convolve in full float32."""
    if is_installed() or not torch.cuda.is_available():
        yield
        return
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    with Counting():
        yield


@pytest.fixture
def standin_only():
    if not is_installed():
        pytest.skip("is about the stand-in")


@pytest.fixture
def may_be_deterministic(monkeypatch):
    """torchvision keeps its deterministic RoIAlign for GPUs that Triton can compile for."""
    monkeypatch.setattr("torch._dynamo.utils.has_triton", lambda: True)
    yield
    torch.use_deterministic_algorithms(False)
