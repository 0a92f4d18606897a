"""The decorators for all of this package's numba code.

Kernels are serial. numba's thread pools change torch's thread count or break forked loader workers,
so a caller that wants more cores runs a kernel, which releases the GIL, in threads of its own.
"""

from collections.abc import Callable
from typing import Any

import numba

from mmdet_diou.jit import elementary, scalars  # noqa: F401 (generated code calls the first)
from mmdet_diou.jit.machine_code import MachineCodeCache
from mmdet_diou.jit.scalars import inlined

__all__ = ["inlined", "njit"]


def njit(function: Callable[..., Any], generated: str = "") -> Any:
    """Compile ``function`` at its first call, and keep the result on disk for later processes.

    Division by zero gives inf or NaN, as in numpy. Arithmetic is never reordered or fused, so a tie
    at a threshold falls as it does in pycocotools and torchvision.

    Args:
        generated: the source of any generated code that it calls.
    """
    kernel: Any = numba.njit(function, nogil=True, **scalars.JIT_OPTIONS)
    kernel._cache = MachineCodeCache(function, generated)
    return kernel
