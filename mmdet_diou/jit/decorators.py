"""The decorators for all of this package's numba code.

Kernels are serial. numba's thread pools change torch's thread count or break forked loader workers,
so a caller that wants more cores runs a kernel, which releases the GIL, in threads of its own.
"""

import contextlib
import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from mmdet_diou import geometry
from mmdet_diou.jit import scalars
from mmdet_diou.jit.scalars import inlined

__all__ = ["inlined", "njit"]


@functools.cache
def _digest(source: str) -> str:
    return hashlib.sha256(Path(source).read_bytes()).hexdigest()


def _sources(function: Callable[..., Any]) -> set[str]:
    """The files whose code may be compiled into ``function``."""
    imported = (getattr(value, "py_func", value) for value in function.__globals__.values())
    ours = [
        value
        for value in imported
        if (inspect.ismodule(value) or inspect.isfunction(value))
        and getattr(value, "__module__", value.__name__).startswith("mmdet_diou.")
    ]
    return {inspect.getfile(value) for value in (geometry, scalars, *ours)}


class _Cache(FunctionCache):
    """numba's cache, with two changes for which it has no public option."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # numba watches the kernel's own file only, and would keep a stale formula.
        index = self._cache_file
        index._source_stamp = (index._source_stamp, sorted(map(_digest, _sources(function))))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba first imports its whole compiler and scipy.linalg, which takes many times as long
        # as the loading. Machine code needs only the runtime.
        rtsys.initialize(target_context)
        with contextlib.suppress(OSError):
            return self._load_overload(sig, target_context)


def njit(function: Callable[..., Any]) -> Any:
    """Compile ``function`` at its first call, and keep the result on disk for later processes.

    Division by zero gives inf or NaN, as in numpy. Arithmetic is never reordered or fused, so a tie
    at a threshold falls as it does in pycocotools and torchvision.
    """
    kernel: Any = numba.njit(function, nogil=True, **scalars.JIT_OPTIONS)
    # numba tries the package's folder, then the user's cache folder. Where neither is writable it
    # raises, and each process then compiles for itself.
    with contextlib.suppress(RuntimeError):
        kernel._cache = _Cache(function)
    return kernel
