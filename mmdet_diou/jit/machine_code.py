"""Compiled kernels on disk, a file for each, named by all that went into it.

numba's own cache watches the kernel's file alone, so it would keep code that inlines a changed
formula. And it numbers its files in a shared index, which two processes can write at once.
"""

import contextlib
import functools
import hashlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from mmdet_diou.cache import cache_folder
from mmdet_diou.files import atomic_writer


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@functools.cache
def _file_digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _our_modules(module: ModuleType, found: dict[str, ModuleType]) -> None:
    """Add ``module``, and whatever it imports that can hold code for a kernel."""
    found[module.__name__] = module
    for value in vars(module).values():
        if inspect.isfunction(value := getattr(value, "py_func", value)):
            value = sys.modules.get(value.__module__)
        name = value.__name__ if inspect.ismodule(value) else ""
        # A package's members depend on what else has been imported.
        if name.startswith("mmdet_diou.") and name not in found and not hasattr(value, "__path__"):
            _our_modules(value, found)


class MachineCodeCache(NullCache):
    """Takes the place of a dispatcher's cache. ``generated`` is any source without a file."""

    def __init__(self, function: Callable[..., Any], generated: str = "") -> None:
        self._function, self._generated = function, generated
        modules = {__name__: sys.modules[__name__]}  # so that its own imports are not followed
        for name in ("mmdet_diou.jit.decorators", function.__module__):
            _our_modules(sys.modules[name], modules)
        # Read now, while the files are still those that were imported.
        self._sources = sorted(_file_digest(inspect.getfile(each)) for each in modules.values())

    def _path(self, signature: Any, codegen: Any) -> Path:
        function = self._function
        code = function.__module__, function.__qualname__, self._sources, self._generated
        machine = numba.__version__, sys.version, codegen.magic_tuple()
        folder = os.environ.get("NUMBA_CACHE_DIR") or cache_folder("kernels")
        return Path(folder, f"{function.__name__}-{digest_of(code, machine, signature)}")

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba would first import its whole compiler and scipy.linalg, which takes many times as
        # long as the loading. Machine code needs only the runtime.
        rtsys.initialize(target_context)
        try:
            stored = self._path(sig, target_context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, payload = stored[:32], stored[32:]
        if checksum != hashlib.sha256(payload).digest():
            return None
        return CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # addresses, which hold in this process alone
            return
        payload = serialize.dumps(cres._reduce())
        # Where nothing is writable, each process compiles for itself.
        with contextlib.suppress(OSError), atomic_writer(self._path(sig, cres.codegen)) as stream:
            stream.write(hashlib.sha256(payload).digest() + payload)
