"""Read a checkpoint without running code from it, on any torch from 2.1.

mmengine pickles its log history into every checkpoint, so torch's ``weights_only`` needs a few more
names than its own. From 2.6 torch takes such a list. An unpickler here enforces it for older
releases, and for files from before torch 1.6, such as many ImageNet weights, which a recent
``weights_only`` refuses.
"""

import _codecs
import collections
import pickle
import tarfile
import zipfile
from types import SimpleNamespace
from typing import IO, Any, ClassVar

import numpy as np
import torch
from mmengine.config import ConfigDict
from mmengine.logging import HistoryBuffer

from mmdet_diou.upstream.versions import release

_TORCH_TAKES_A_LIST = (2, 6)
_ZIP = b"PK\x03\x04"


def _history_statistic(owner: object, name: str) -> Any:
    """Stands in for ``getattr``, by which a pickled ``HistoryBuffer`` names its own methods."""
    if owner is not HistoryBuffer or name not in ("min", "max", "mean", "current"):
        raise pickle.UnpicklingError(f"it looks up {name!r} on {owner!r}")
    return getattr(HistoryBuffer, name)


def _by_name(*objects: Any) -> dict[str, Any]:
    return {f"{each.__module__}.{each.__qualname__}": each for each in objects}


def _mmengine_names() -> dict[str, Any]:
    numeric_dtypes = {type(np.dtype(code)) for code in "?bBhHiIlLqQefd"}
    names = _by_name(HistoryBuffer, ConfigDict, np.ndarray, np.dtype, *numeric_dtypes)
    names["builtins.getattr"] = _history_statistic
    for module in ("numpy.core.multiarray", "numpy._core.multiarray"):  # NumPy 1, NumPy 2
        names[f"{module}._reconstruct"] = np.empty(0).__reduce__()[0]
        names[f"{module}.scalar"] = np.float64().__reduce__()[0]
    return names


def _torch_names() -> dict[str, Any]:
    """What a newer torch allows by itself, as far as checkpoints use it."""
    rebuilders = torch._utils._rebuild_tensor_v2, torch._utils._rebuild_parameter
    names = _by_name(collections.OrderedDict, collections.Counter, set, _codecs.encode, *rebuilders)
    names |= _by_name(torch._utils._rebuild_tensor, torch.Size, torch.device)
    return names | {str(each): each for each in vars(torch).values() if type(each) is torch.dtype}


class _Unpickler(pickle._Unpickler):
    """Python's unpickler, in the form whose steps can be replaced. torch supplies the storages."""

    stack: list[Any]
    dispatch: ClassVar[dict[int, Any]] = dict(pickle._Unpickler.dispatch)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.allowed = _torch_names() | _mmengine_names()

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{'builtins' if module == '__builtin__' else module}.{name}"
        if full_name not in self.allowed:
            raise pickle.UnpicklingError(f"it names {full_name}")
        return self.allowed[full_name]

    def _set_state(self) -> None:
        # Unchecked, this step could set attributes of the allowed classes and functions themselves.
        target = self.stack[-2]
        if not isinstance(target, collections.OrderedDict | HistoryBuffer | np.ndarray | np.dtype):
            raise pickle.UnpicklingError(f"it changes {target!r}")
        super().load_build()  # type: ignore[misc]

    dispatch[pickle.BUILD[0]] = _set_state


def _starts_a_tar(header: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(header, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return False
    return True


def _checked_header(stream: IO[bytes]) -> bytes:
    """Old torch hands TorchScript archives and tar files to loaders that no list restrains."""
    header = stream.read(tarfile.BLOCKSIZE)
    if header.startswith(_ZIP):
        with zipfile.ZipFile(stream) as archive:
            if any(name.lower().endswith("constants.pkl") for name in archive.namelist()):
                raise pickle.UnpicklingError("it is a TorchScript program")
    elif _starts_a_tar(header):
        raise pickle.UnpicklingError("it is a tar archive")
    elif not header.startswith(pickle.PROTO):
        raise ValueError("torch.save did not write it" if header else "it is empty")
    stream.seek(0)
    return header


def load(stream: IO[bytes], map_location: Any = None) -> Any:
    """``torch.load``, which raises ``UnpicklingError`` for anything beyond the list."""
    if _checked_header(stream).startswith(_ZIP) and release(torch) >= _TORCH_TAKES_A_LIST:
        allowed: list[Any] = [(value, name) for name, value in _mmengine_names().items()]
        with torch.serialization.safe_globals(allowed):
            return torch.load(stream, map_location, weights_only=True)
    restricted = SimpleNamespace(
        __name__=__name__,
        Unpickler=_Unpickler,
        load=lambda stream, **options: _Unpickler(stream, **options).load(),
    )
    return torch.load(stream, map_location, pickle_module=restricted, weights_only=False)
