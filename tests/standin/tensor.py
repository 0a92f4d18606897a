"""Tensors that say they are on a GPU and keep their numbers on the CPU.

They sit below autograd and autocast, which therefore treat them as they treat CUDA's. Every
operation on them passes through `run`, which refuses what CUDA would refuse.
"""

import collections

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
DEVICE = torch.device("cuda", 0)
# How often each operation has run on the device, by names such as "aten::convolution".
OPERATIONS = collections.Counter()

# CUDA takes indices from the CPU, but not the other way round.
_INDEXING = {"aten::index", "aten::index_put", "aten::index_put_", "aten::_index_put_impl_"}
# On a GPU these add in any order, and torch refuses them when it is told to be deterministic.
_NONDETERMINISTIC = {"torchvision::_roi_align_backward", "torchvision::_deform_conv2d_backward"}
# A CPU does these slowly in float16. A GPU adds their products in float32 too.
_PRODUCTS = {"aten::convolution", "aten::convolution_backward", "aten::addmm", "aten::mm"}
# Only CUDA's go from float16 to float32, and their gradients back.
_SOFTMAXES = {"aten::_softmax", "aten::_log_softmax"}
_SOFTMAX_GRADIENTS = {f"{name}_backward_data" for name in _SOFTMAXES}


class DeviceTensor(torch.Tensor):
    def __new__(cls, host):
        layout = dict(strides=host.stride(), storage_offset=host.storage_offset())
        self = cls._make_wrapper_subclass(
            cls, host.shape, dtype=host.dtype, device=DEVICE, **layout
        )
        self.host = host
        return self

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return run(operation, args, kwargs or {})

    # With these two, `Module.to` can swap a parameter for one of this class.
    def __tensor_flatten__(self):
        return ["host"], None

    @staticmethod
    def __tensor_unflatten__(inner, *layout):
        return DeviceTensor(inner["host"])

    # torch's own forms of the methods below read the memory directly.
    def tolist(self):
        return self.host.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        return self.host.numpy().copy()

    def __reduce_ex__(self, protocol):
        return self.host.__reduce_ex__(protocol)

    def __repr__(self):
        return f"{self.host!r} on {DEVICE}"

    def __format__(self, spec):
        return format(self.host, spec)


class Routing(TorchDispatchMode):
    """Catches `device="cuda"` in operations that are given no device tensor."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return run(operation, args, kwargs or {})


def run(operation, args, kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    on_device = [each for each in tensors if isinstance(each, DeviceTensor)]
    wanted = kwargs.get("device")
    result_on_device = wanted.type == "cuda" if wanted else bool(on_device)
    if not on_device and not result_on_device:
        return operation(*args, **kwargs)

    name = operation._schema.name
    OPERATIONS[name] += 1
    _check(name, args, tensors if on_device else [])
    host_args, host_kwargs = tree_map_only(DeviceTensor, lambda each: each.host, (args, kwargs))
    if wanted:
        host_kwargs["device"] = torch.device("cpu")
    result = _compute(name, operation, host_args, host_kwargs)

    if not operation._schema.is_mutable:
        return tree_map_only(torch.Tensor, DeviceTensor, result) if result_on_device else result
    # What was written in place is returned as the very tensor that was given.
    given = {id(getattr(each, "host", each)): each for each in tensors}
    return tree_map_only(torch.Tensor, lambda host: _updated(given.get(id(host)), host), result)


def _check(name, args, tensors):
    if torch.utils.data.get_worker_info() is not None:
        raise RuntimeError(f"Cannot use CUDA in a forked loader worker: {name}")
    if name in _NONDETERMINISTIC and torch.are_deterministic_algorithms_enabled():
        raise RuntimeError(f"{name} does not have a deterministic implementation")
    if name in _INDEXING:
        if not isinstance(args[0], DeviceTensor):
            raise RuntimeError(f"A tensor on the cpu is indexed with one on {DEVICE}: {name}")
        tensors = [each for each in args[2:3] if isinstance(each, torch.Tensor)]
    # A CPU tensor with no dimensions counts as a number, unless it is the one written to.
    written = args[0] if name.endswith("_") else None
    from_cpu = [each for each in tensors if not isinstance(each, DeviceTensor)]
    if name != "aten::copy_" and any(each.ndim or each is written for each in from_cpu):
        raise RuntimeError(f"Expected all tensors to be on the same device: {name}")


def _compute(name, operation, args, kwargs):
    if name in _SOFTMAXES and args[2]:
        return operation(args[0].float(), args[1], False)
    if name in _SOFTMAX_GRADIENTS:
        return operation(*args[:3], args[0].dtype).to(args[3])
    if name in _PRODUCTS:
        dtypes = {each.dtype for each in args if isinstance(each, torch.Tensor)}
        if dtypes == {torch.float16}:
            result = operation(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs)
            return tree_map_only(torch.Tensor, torch.Tensor.half, result)
    return operation(*args, **kwargs)


def _updated(given, host):
    if given is None:
        return DeviceTensor(host)
    if given.shape != host.shape or given.stride() != host.stride():  # as after `squeeze_`
        with torch._C._DisableTorchDispatch():
            given.data = DeviceTensor(host)
    return given


def is_installed():
    return torch.cuda.is_available() and isinstance(torch.empty(0, device=DEVICE), DeviceTensor)


class Counting(TorchDispatchMode):
    """Fills `OPERATIONS` with what runs on a real GPU."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if any(getattr(each, "is_cuda", False) for each in tree_leaves((args, result))):
            OPERATIONS[operation._schema.name] += 1
        return result
