"""Checks on the ops' arguments, and the choice of precision and path."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from mmdet_diou import formulas
from mmdet_diou.errors import UserError, suggest

_Choice = TypeVar("_Choice")
_Function = TypeVar("_Function", bound=Callable[..., Any])
# A subclass, such as a fake tensor, may have no memory for a kernel to read.
_PLAIN_TENSORS = (Tensor, torch.nn.Parameter)
# torch 2.1 has it under the second name alone.
is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling
_results = SimpleNamespace()


def untraced(function: _Function) -> _Function:
    """Have ``torch.compile`` call ``function`` and keep its result, rather than look inside."""

    def name_of_result(*args: Any, **kwargs: Any) -> str:
        # Only a plain constant can be handed back, so the result itself is left where it is found.
        result = function(*args, **kwargs)
        setattr(_results, name := f"result_{id(result)}", result)
        return name

    # This is torch.compiler.assume_constant_result, which would take a second to import.
    name_of_result._dynamo_marked_constant = True  # type: ignore[attr-defined]

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return getattr(_results, name_of_result(*args, **kwargs))
        return function(*args, **kwargs)

    return cast(_Function, call)


@untraced
def bound_formula(kind: formulas.Kind, /, **options: Any) -> formulas.Bound:
    return formulas.lookup(kind).bind(**options)


def runs_compiled(tensor: Tensor) -> bool:
    """Whether to use the compiled loops, which torch's tracers cannot see into."""
    return (
        tensor.is_cpu
        and type(tensor) in _PLAIN_TENSORS
        and not is_compiling()
        and not torch._C._is_tracing()
    )


def choose(option: str, name: str, choices: Mapping[str, _Choice]) -> _Choice:
    try:
        return choices[name]
    except (KeyError, TypeError):
        raise UserError(f"Unknown {option} {name!r}. {suggest(str(name), choices)}") from None


def check_boxes(name: str, boxes: Tensor) -> None:
    if not isinstance(boxes, Tensor):
        raise UserError(f"{name} must be a tensor, not {type(boxes).__name__}.")
    if boxes.ndim == 0 or boxes.shape[-1] != 4:
        raise UserError(
            f"{name} must hold x1, y1, x2, y2 in its last dimension; "
            f"its shape is {tuple(boxes.shape)}."
        )


def broadcast(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    try:
        return torch.broadcast_tensors(a, b)
    except RuntimeError:
        raise UserError(
            f"Boxes of shapes {tuple(a.shape)} and {tuple(b.shape)} cannot be paired row by row."
        ) from None


def paired_boxes(pred: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The two, checked and of one shape."""
    # The usual case comes first, since every call shows in the time of a small loss.
    if type(pred) is type(target) is Tensor:
        shape = pred.shape
        if shape and shape[-1] == 4 and shape == target.shape:
            return pred, target
    check_boxes("pred", pred)
    check_boxes("target", target)
    return broadcast(pred, target)


def working_dtype(a: Tensor, b: Tensor) -> torch.dtype:
    """At least float32: in half precision the area of a 300-pixel box overflows."""
    return torch.float64 if a.dtype is torch.float64 or b.dtype is torch.float64 else torch.float32


def flat_array(tensor: Tensor, dtype: torch.dtype) -> np.ndarray:
    """The tensor's numbers in a row, sharing its memory where they already lie so."""
    if tensor.dtype is not dtype:
        tensor = tensor.to(dtype)
    if tensor.requires_grad and torch.is_grad_enabled():
        tensor = tensor.detach()
    return tensor.numpy().ravel()
