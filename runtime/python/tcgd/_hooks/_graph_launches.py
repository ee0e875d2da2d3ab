"""Following the graphs that a program launches itself through cuda.bindings, from a CUDAGraph's handles."""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch

from tcgd import _native
from tcgd._base import _wrapping
from tcgd._hooks import _cuda_graphs
from tcgd._tracking import _captures
from tcgd._tracking._captures import Capture

_Function = Callable[..., Any]

#: The modules, and what the names of their functions begin with.
_BINDINGS = {"cuda.bindings.runtime": "cudaGraph", "cuda.bindings.driver": "cuGraph"}
#: By the handle of a graph or an executable, the capture whose work it does.
_by_handle: "weakref.WeakValueDictionary[int, Capture]" = weakref.WeakValueDictionary()


def install() -> None:
    for name in "raw_cuda_graph", "raw_cuda_graph_exec":
        if hasattr(torch.cuda.CUDAGraph, name):
            _wrapping.wrap(torch.cuda.CUDAGraph, name, _wrapping.with_result(_on_handle))
    for module in _BINDINGS:
        _wrapping.on_import(module, functools.partial(_install_in, module))


def _install_in(module: str) -> None:
    wrappers = dict.fromkeys(
        ("Instantiate", "InstantiateWithFlags", "InstantiateWithParams"), _wrapping.with_result(_on_instance)
    )
    wrappers |= {
        "ExecUpdate": _wrapping.with_result(_on_update),
        "ExecDestroy": _wrapping.with_result(_on_destroy),
        "Launch": _wrap_launch,
    }
    for name, wrapper in wrappers.items():
        if hasattr(sys.modules[module], _BINDINGS[module] + name):
            _wrapping.wrap(sys.modules[module], _BINDINGS[module] + name, wrapper)


def _has_failed(result: tuple[Any, ...]) -> bool:
    return int(result[0]) != 0


def _use(handle: Any) -> Capture | None:
    """The capture behind a handle that the bindings are given. The hooks then take it that they see its launches."""
    capture = _by_handle.get(int(handle)) if hasattr(handle, "__int__") else None
    if capture is not None:
        _native.graph_handed_out(capture.number, False)
    return capture


@_wrapping.shielded
def _on_handle(handle: int, graph: object) -> None:
    if (capture := _captures.of(graph)) is not None and _by_handle.get(handle) is not capture:
        _by_handle[handle] = capture
        _native.graph_handed_out(capture.number, True)


@_wrapping.shielded
def follow_update(executable: Any, graph: Any) -> None:
    """That executable does the work of that graph from here on."""
    if (capture := _use(graph)) is not None:
        _by_handle[int(executable)] = capture
    else:
        _by_handle.pop(int(executable), None)


def _on_instance(result: tuple[Any, ...], graph: Any, *_: object) -> None:
    if not _has_failed(result):
        follow_update(result[1], graph)


def _on_update(result: tuple[Any, ...], executable: Any, graph: Any) -> None:
    if not _has_failed(result):
        follow_update(executable, graph)


def _on_destroy(result: tuple[Any, ...], executable: Any) -> None:
    if not _has_failed(result):
        follow_update(executable, None)


@_wrapping.shielded
def _graph_of(executable: Any) -> object:
    capture = _use(executable)
    return None if capture is None else _captures.graph_of(capture)


def _wrap_launch(launch: _Function) -> _Function:
    def run(*args: Any, **kwargs: Any) -> Any:
        graph, go = _graph_of(args[0]) if args else None, functools.partial(launch, *args, **kwargs)
        return go() if graph is None else _cuda_graphs.launch(graph, go, _has_failed)

    return run
