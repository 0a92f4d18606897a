import functools
import http.server
import os
import threading

import numpy as np
import pytest
import torch
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader

from mmdet_diou.errors import UserError


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


class LooksUpAnAttribute:
    def __reduce__(self):
        return getattr, (HistoryBuffer, "__init__")


@pytest.fixture(params=["file", "url"])
def place(request, tmp_path, monkeypatch):
    """The name under which mmengine finds ``tmp_path / "saved.pth"``."""
    if request.param == "file":
        yield str(tmp_path / "saved.pth")
        return
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/saved.pth"
        server.shutdown()


@pytest.mark.parametrize("zipped", [True, False])
def test_a_stock_checkpoint_with_its_log_history_loads(place, zipped, tmp_path):
    history = HistoryBuffer([1.0, 3.0], [1, 1])
    saved = {"state_dict": {"w": torch.ones(2)}, "log": history, "lr": np.float64(0.1)}
    torch.save(saved, tmp_path / "saved.pth", _use_new_zipfile_serialization=zipped)
    loaded = CheckpointLoader.load_checkpoint(place)
    assert (loaded["log"].mean(), loaded["lr"], loaded["state_dict"]["w"].sum()) == (2, 0.1, 2)


def test_a_checkpoint_cannot_run_code(place, tmp_path):
    torch.save({"state_dict": MakesAFolder(tmp_path / "ran")}, tmp_path / "saved.pth")
    with pytest.raises(UserError, match="more than plain weights"):
        CheckpointLoader.load_checkpoint(place)
    assert not (tmp_path / "ran").exists()


def test_getattr_reaches_the_historys_statistics_alone(place, tmp_path):
    torch.save(LooksUpAnAttribute(), tmp_path / "saved.pth")
    with pytest.raises(UserError, match="more than plain weights"):
        CheckpointLoader.load_checkpoint(place)


@pytest.mark.parametrize("place", ["url"], indirect=True)
def test_weights_that_cannot_be_fetched_are_named(place):
    with pytest.raises(UserError, match=r"saved\.pth cannot be fetched.*404"):
        CheckpointLoader.load_checkpoint(place)
