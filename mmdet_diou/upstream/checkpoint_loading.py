"""Read MMDetection's checkpoints without running code from them, and weights from Hugging Face.

mmengine unpickles in full whatever a URL serves. With files, it fails on its own log history from
torch 2.6, and unpickles in full before that. All go through :mod:`safe_pickle` here.
"""

import io
import pickle
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any
from urllib.parse import urlparse

import torch
import wrapt

from mmdet_diou.errors import NoRunCanGoOn, UserError
from mmdet_diou.files import reading_stored
from mmdet_diou.upstream import safe_pickle

_HUB_PREFIX = "hf://"


def _read(file: str | Path | io.BytesIO, map_location: Any = None, **ignored: Any) -> Any:
    """``torch.load``, whatever it is told about ``weights_only``."""
    name = "The checkpoint" if isinstance(file, io.BytesIO) else file
    with (
        file if isinstance(file, io.BytesIO) else open(file, "rb") as stream,
        reading_stored(name, "Delete it, and copy or download it again or use another."),
    ):
        try:
            return safe_pickle.load(stream, map_location)
        except pickle.UnpicklingError as error:
            # torch wraps the reason in advice to unpickle in full, which is what we will not do.
            reason = str(error.__context__ or error).split(". Please use")[0]
            raise UserError(
                f"{name} holds more than plain weights, and loading it could run code: {reason}. "
                "If you trust it, save its state_dict alone with torch.save, and name that file."
            ) from error


class _TorchThatLoadsSafely(wrapt.ObjectProxy):
    """Stands in for torch within mmengine's checkpoint module, and nowhere else."""

    load = staticmethod(_read)


def _load_url(
    url: str, model_dir: str | None = None, map_location: Any = None, progress: bool = True
) -> Any:
    """torch's ``load_url``, with the same cache."""
    folder = Path(model_dir or Path(torch.hub.get_dir(), "checkpoints"))
    cached = folder / PurePosixPath(urlparse(url).path).name
    if not cached.exists():
        folder.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(url, str(cached), progress=progress)
    return _read(cached, map_location)


def _explain_failed_download(load: Callable[..., Any], _: object, args: tuple, kwargs: dict) -> Any:
    name = args[0] if args else kwargs["filename"]
    try:
        return load(*args, **kwargs)
    except OSError as error:
        if "://" not in str(name):
            raise
        raise NoRunCanGoOn(
            f"The weights {name} cannot be fetched: {error}. Connect once, or put the path of a "
            "downloaded copy in their place in the config."
        ) from error


def load_from_hugging_face(filename: str, map_location: Any = None) -> dict[str, torch.Tensor]:
    """``hf://OWNER/MODEL``: that model's ``model.safetensors``, fetched once and cached."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    return load_file(hf_hub_download(filename.removeprefix(_HUB_PREFIX), "model.safetensors"))


def repair(checkpoint: ModuleType) -> None:
    vars(checkpoint).update(torch=_TorchThatLoadsSafely(torch), load_url=_load_url)
    # onedl-mmengine's own reader allows any `getattr`, and then falls back on unpickling in full.
    vars(checkpoint)["_safe_torch_load"] = _read
    wrapt.wrap_function_wrapper(
        checkpoint, "CheckpointLoader.load_checkpoint", _explain_failed_download
    )
    checkpoint.CheckpointLoader.register_scheme(_HUB_PREFIX, load_from_hugging_face, force=True)
