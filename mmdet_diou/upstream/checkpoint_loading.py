"""Read MMDetection's checkpoints under torch's ``weights_only``, and weights from Hugging Face.

mmengine pickles its log history into every checkpoint, which torch refuses by default; yet it
unpickles whatever a URL serves in full. Both go through one narrow allow-list here.
"""

import pickle
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import torch
import wrapt
from mmengine.config import ConfigDict
from mmengine.logging import HistoryBuffer

from mmdet_diou.errors import UserError

_HUB_PREFIX = "hf://"


def _history_statistic(owner: object, name: str) -> Any:
    """Stands in for ``getattr``, by which a pickled ``HistoryBuffer`` names its own methods."""
    if owner is not HistoryBuffer or name not in ("min", "max", "mean", "current"):
        raise pickle.UnpicklingError(f"it looks up {name!r} on {owner!r}")
    return getattr(HistoryBuffer, name)


def _allowed_globals() -> list[Any]:
    rebuild_array, rebuild_scalar = np.empty(0).__reduce__()[0], np.float64().__reduce__()[0]
    numeric_dtypes = {type(np.dtype(code)) for code in "?bBhHiIlLqQefd"}
    allowed = [HistoryBuffer, ConfigDict, np.ndarray, np.dtype, *numeric_dtypes]
    allowed.append((_history_statistic, "builtins.getattr"))
    for module in ("numpy.core.multiarray", "numpy._core.multiarray"):  # NumPy 1, NumPy 2
        allowed += [(rebuild_array, f"{module}._reconstruct"), (rebuild_scalar, f"{module}.scalar")]
    return allowed


def _load_narrowly(load: Callable[..., Any], _: object, args: tuple, kwargs: dict) -> Any:
    name = args[0] if args else kwargs["filename"]
    try:
        with torch.serialization.safe_globals(_allowed_globals()):
            return load(*args, **kwargs)
    except pickle.UnpicklingError as error:
        # torch wraps the reason in advice to unpickle in full, which is what we will not do.
        reason = str(error.__context__ or error).split(". Please use")[0]
        raise UserError(
            f"{name} holds more than plain weights, and loading it could run code: {reason}. "
            "If you trust it, save its state_dict alone with torch.save, and name that file."
        ) from error
    except OSError as error:
        if "://" not in str(name):
            raise
        raise UserError(
            f"The weights {name} cannot be fetched: {error}. Connect once, or put the path of a "
            "downloaded copy in their place in the config."
        ) from error


def load_from_hugging_face(filename: str, map_location: Any = None) -> dict[str, torch.Tensor]:
    """``hf://OWNER/MODEL``: that model's ``model.safetensors``, fetched once and cached."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    return load_file(hf_hub_download(filename.removeprefix(_HUB_PREFIX), "model.safetensors"))


def repair(checkpoint: ModuleType) -> None:
    vars(checkpoint)["load_url"] = partial(checkpoint.load_url, weights_only=True)
    wrapt.wrap_function_wrapper(checkpoint, "CheckpointLoader.load_checkpoint", _load_narrowly)
    checkpoint.CheckpointLoader.register_scheme(_HUB_PREFIX, load_from_hugging_face, force=True)
