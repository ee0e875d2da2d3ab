"""Where a module's `forward` is defined, whatever has decorated, traced or scripted it since."""

import contextlib
import functools
import inspect
import linecache
import re
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import torch
from torch import nn

from tcgd import _torch
from tcgd._model import _structure
from tcgd._source import _lines

_MAX_WRAPPERS = 64
_MAX_DECORATOR_LINES = 200


class Definition(NamedTuple):
    kind: str  # the class
    file: str = ""  # empty if it is not known
    line: int = 0


def of(module: nn.Module) -> Definition:
    kind = type(module).__name__
    if isinstance(module, torch.jit.ScriptModule):
        return _of_script(module)
    if isinstance(module, torch.fx.GraphModule) or type(module).__module__ == "torch.export.unflatten":
        return _of_graph(module) or Definition(kind)
    function = _structure.function_of(module)
    code = function.__code__ if function else _undecorated(inspect.getattr_static(type(module), "forward", None))
    if code is None or code is nn.Module.forward.__code__:
        return Definition(kind)
    return Definition(kind, code.co_filename, _past_decorators(code.co_filename, code.co_firstlineno, code.co_name))


def _wrapped_by(wrapper: object) -> Iterator[object]:
    if isinstance(wrapper, functools.partial | functools.partialmethod):
        yield wrapper.func
    elif isinstance(wrapper, staticmethod | classmethod):
        yield wrapper.__func__
    for cell in (wrapper.__closure__ or ()) if isinstance(wrapper, FunctionType) else ():
        with contextlib.suppress(ValueError):  # it is empty
            yield cell.cell_contents
    if not isinstance(wrapper, type | nn.Module):
        yield from getattr(wrapper, "__dict__", {}).values()


def _undecorated(forward: Any) -> CodeType | None:
    """A decorator need not say what it wraps, so that is looked for in what it holds."""
    forward = inspect.unwrap(forward) if inspect.isfunction(forward) else forward
    layers = [forward]
    for layer in layers:
        if isinstance(layer, FunctionType) and layer.__code__.co_name == "forward":
            return layer.__code__
        if len(layers) < _MAX_WRAPPERS:
            layers += filter(callable, _wrapped_by(layer))
    return forward.__code__ if isinstance(forward, FunctionType) else None


def _find_def(file: str, lines: range, function: str) -> int | None:
    pattern = re.compile(rf"\s*(async\s+)?def\s+{re.escape(function)}\b")
    return next((line for line in lines if pattern.match(linecache.getline(file, line))), None)


def _past_decorators(file: str, first: int, function: str) -> int:
    if not linecache.getline(file, first).lstrip().startswith("@"):
        return first
    return _find_def(file, range(first, first + _MAX_DECORATOR_LINES), function) or first


def _around(kind: str, file: str, line: int) -> Definition:
    """From a line in the body. That stands in for the `def` if the file is not here."""
    return Definition(kind, file, _find_def(file, range(line, 0, -1), "forward") or line)


def _of_script(module: Any) -> Definition:
    kind = module.original_name
    # A traced module that only calls its children has no line of its own, but is on their stacks.
    for graph in (module.graph, module.inlined_graph) if _torch.has_script_forward(module) else ():
        for node in graph.nodes():
            lines = [line for line in _lines.of_script_node(node) if line[2] in ("", "forward")]
            if lines and node.kind() != "prim::Constant":
                return _around(kind, *lines[-1][:2])
    return Definition(kind)


def _operations(module: nn.Module, depth: int = 0) -> Iterator[tuple[Any, int]]:
    """Those of a module's graph and then of its children's, each with how far below the module it is."""
    graph = getattr(module, "graph", None)
    nodes = graph.nodes if isinstance(graph, torch.fx.Graph) else ()
    yield from ((node, depth) for node in nodes if node.op == "call_function")
    for child in _torch.children_of(module).values():
        yield from () if child is None else _operations(child, depth + 1)


def _of_graph(module: Any) -> Definition | None:
    fields = getattr(getattr(module, "graph", None), _torch.CODE_FIELDS, None) or {}
    file, function = fields.get("co_filename", _lines.GENERATED), fields.get("co_name", "")
    if function == "forward" and not file.startswith(_lines.GENERATED):
        return Definition(type(module).__name__, file, _past_decorators(file, fields["co_firstlineno"], function))
    is_part = type(module).__name__ == "InterpreterModule"
    for node, depth in _operations(module):
        kinds = [kind for _, kind in node.meta.get("nn_module_stack", {}).values()]
        forwards = [line for line in reversed(_lines.of_node(node)) if line[2] == "forward"]
        index = -1 - depth if is_part else 0
        if min(len(kinds), len(forwards)) > (depth if is_part else 0):
            kind = getattr(kinds[index], "__name__", str(kinds[index])).rpartition(".")[2]
            return _around(kind, *forwards[index][:2])
    return None
