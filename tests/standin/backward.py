"""Backpropagation without torch's engine, which needs CUDA's streams.

The nodes are autograd's own, and so are all gradients. Hooks on tensors are not called.
"""

import collections
import graphlib

import torch
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import get_gradient_edge


def run_backward(outputs, gradients, retain_graph, create_graph, inputs, *_, accumulate_grad, **__):
    """In place of the function behind both `Tensor.backward` and `torch.autograd.grad`."""
    arrived = {}  # the gradient of each (node, index among its forward outputs)
    roots = [get_gradient_edge(output)[:2] for output in outputs]
    for edge, gradient in zip(roots, gradients, strict=True):
        _deliver(arrived, edge, gradient)

    with torch.set_grad_enabled(create_graph):
        for node in _consumers_first([node for node, _ in roots]):
            incoming = [arrived.get((node, index)) for index in range(len(node._input_metadata))]
            if all(each is None for each in incoming):
                continue
            if not hasattr(node, "variable"):
                for edge, gradient in zip(node.next_functions, _call(node, incoming), strict=True):
                    _deliver(arrived, edge, gradient)
            elif accumulate_grad:
                leaf = node.variable
                if leaf.grad is None:
                    leaf.grad = torch.zeros_like(leaf)
                leaf.grad += incoming[0]
    return tuple(arrived.get(get_gradient_edge(each)[:2]) for each in inputs)


def _consumers_first(roots):
    consumers, waiting = collections.defaultdict(list, {root: [] for root in roots}), list(roots)
    while waiting:
        node = waiting.pop()
        for producer, _ in node.next_functions:
            if producer is not None:
                if producer not in consumers:
                    waiting.append(producer)
                consumers[producer].append(node)
    return graphlib.TopologicalSorter(consumers).static_order()


def _call(node, incoming):
    """The gradient for each of `node.next_functions`."""
    if not isinstance(node, BackwardCFunction):
        return _as_tuple(node(*incoming))
    # A Function written in Python gets zeros for None, and answers for all its arguments.
    incoming = [
        torch.zeros(kind.shape, dtype=kind.dtype, device=kind.device) if each is None else each
        for each, kind in zip(incoming, node._input_metadata, strict=True)
    ]
    answers = zip(_as_tuple(node.apply(*incoming)), node.needs_input_grad, strict=False)
    needed = (gradient for gradient, is_needed in answers if is_needed)
    return [None if producer is None else next(needed) for producer, _ in node.next_functions]


def _as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def _deliver(arrived, edge, gradient):
    node, index = edge
    if node is None or gradient is None:
        return
    kind = node._input_metadata[index]
    if gradient.device != kind.device and gradient.ndim:
        raise RuntimeError(f"{node.name()} is on {kind.device}, its gradient on {gradient.device}")
    gradient = gradient.sum_to_size(kind.shape).to(kind.device, kind.dtype)
    arrived[edge] = arrived[edge] + gradient if edge in arrived else gradient
