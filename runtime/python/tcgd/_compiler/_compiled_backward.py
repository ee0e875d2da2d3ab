"""Gradient probes under compiled autograd, which gives each hook to Dynamo to trace.

Dynamo cannot trace tcgd's hooks. It is given replacements, which add one operator to the graph. At run time
that operator calls the real hook.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tcgd import _torch
from tcgd._base import _wrapping
from tcgd._compiler import _explicit
from tcgd._tracking import _autograd

_NAME = "<compiled autograd>"
#: Instead of a tuple's length, for an argument that is a single gradient.
_SINGLE = -1


class _Thread(threading.local):
    hooks: Sequence[Any] = ()  # of the backward pass in progress


_thread = _Thread()


def wrap_end_capture(end_capture: Callable[..., Any]) -> Callable[..., Any]:
    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        _keep_compiled_probes(self.fx_tracer.graph)
        result = end_capture(self, *args, **kwargs)
        if not isinstance(result, tuple):  # PyTorch 2.4 has neither a wrapper nor scalars
            return functools.partial(_run, result, 2)
        return result[0], functools.partial(_run, result[1], 3)

    return run


@_wrapping.shielded
def _keep_compiled_probes(graph: torch.fx.Graph) -> None:
    """The backward graph of compiled code is copied in without its effects, and its probes would be dropped as dead."""
    torch.fx.node.has_side_effect(_traced_gradient)
    for node in list(graph.nodes):
        if str(node.target) == "with_effects" and node.args[1] is torch.ops.tcgd.gradient.default:
            with graph.inserting_before(node):
                graph.call_function(_traced_gradient, node.args[2:])


def _traced_gradient(*arguments: Any) -> None:
    if not torch.compiler.is_compiling() or _explicit.can_compile_unasked(_NAME):
        torch.ops.tcgd.gradient(*arguments)


@_torch.never_compiled
def _run(compiled: Callable[..., Any], index: int, *args: Any) -> Any:
    """The hooks are the argument at that index."""
    hooks = args[index]
    outer, _thread.hooks = _thread.hooks, hooks
    try:
        return compiled(*args[:index], _traceable(hooks) or hooks, *args[index + 1 :])
    finally:
        _thread.hooks = outer


@_wrapping.shielded
def _traceable(hooks: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(_replacement(index) if _is_ours(hook) else hook for index, hook in enumerate(hooks))


def _is_ours(hook: Any) -> bool:
    function = hook.func if type(hook) is functools.partial else hook
    if type(function) is type(len):
        return function.__name__.startswith("tcgd_")
    return type(function) is type(_is_ours) and str(function.__module__).startswith("tcgd.")


@functools.cache
def _replacement(index: int) -> Callable[..., None]:
    return functools.partial(_traced, index)


def _traced(index: int, *arguments: Any) -> None:
    """Dynamo traces this. It also runs it as it is, where the program's own code has broken the graph."""
    if not torch.compiler.is_compiling():
        _call(index, arguments)
    elif _explicit.can_compile_unasked(_NAME):
        lengths = [len(argument) if isinstance(argument, (list, tuple)) else _SINGLE for argument in arguments]
        gradients = []
        for argument, length in zip(arguments, lengths):  # noqa: B905
            gradients += [_if_plain(gradient) for gradient in ([argument] if length == _SINGLE else argument)]
        torch.ops.tcgd.hook(index, lengths, gradients)


def _if_plain(gradient: Any) -> torch.Tensor | None:
    if gradient is None:
        return None
    if type(gradient) is torch.Tensor and gradient.layout == torch.strided and not gradient.is_nested:
        return gradient
    _explicit.leave_out(_NAME)
    return None


@_torch.never_compiled
def call_hook(index: int, lengths: list[int], gradients: list[torch.Tensor | None]) -> None:
    arguments: list[Any] = []
    for length in lengths:
        arguments.append(gradients[0] if length == _SINGLE else tuple(gradients[:length]))
        gradients = gradients[1 if length == _SINGLE else length :]
    _call(index, arguments)


@_torch.never_compiled
def _call(index: int, arguments: Sequence[Any]) -> None:
    hook = _autograd.thread.compiled_hook = _thread.hooks[index]
    try:
        hook(*arguments)
    finally:
        _autograd.thread.compiled_hook = None
