import pytest
import torch


@pytest.fixture
def may_be_deterministic(monkeypatch):
    """torchvision keeps its deterministic RoIAlign for GPUs that Triton can compile for."""
    monkeypatch.setattr("torch._dynamo.utils.has_triton", lambda: True)
    yield
    torch.use_deterministic_algorithms(False)
