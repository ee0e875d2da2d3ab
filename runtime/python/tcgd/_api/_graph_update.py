"""Updating an executable CUDA graph from another graph. As with the rest of the API, using it installs the hooks."""

import contextlib
import copy
import ctypes
import json
import weakref
from dataclasses import dataclass
from typing import Any

import torch

from tcgd import _native
from tcgd._api import _probes  # noqa: F401
from tcgd._base import _wrapping
from tcgd._hooks import _graph_launches
from tcgd._rules import _graph_stop
from tcgd._stop import _debugger
from tcgd._tracking import _captures
from tcgd._tracking._captures import Capture

#: The classes of cuda.bindings, by name.
_EXECUTABLES = ("CUgraphExec", "cudaGraphExec_t")
_GRAPHS = ("CUgraph", "cudaGraph_t")
#: The members of a Capture that describe its work, as opposed to its executable.
_WORK = ("regions", "outside", "inputs", "outputs", "lost", "lost_reported", "roots", "scalers", "gradients_seen")
#: Each updated capture as it was captured. An update leaves its graph alone, so as a source it still does that work.
_as_captured: "weakref.WeakKeyDictionary[Capture, Capture]" = weakref.WeakKeyDictionary()


class GraphUpdateError(_native.Error):
    """The driver has refused an update, and the executable graph is as it was.

    `reason` names the CUgraphExecUpdateResult. `node` is the one that the driver objects to, `difference` the change
    that it objects to, and `changes` all of them; each is None if it is not known.
    """

    __module__ = "tcgd"

    def __init__(self, hazard: dict[str, Any]) -> None:
        super().__init__(hazard)
        self.reason: str = hazard["reason"]
        self.node: dict[str, Any] | None = hazard["node"]
        self.difference: dict[str, Any] | None = hazard["difference"]
        self.changes: list[dict[str, Any]] | None = hazard["changes"]

    def __str__(self) -> str:
        return str(self.args[0]["text"])


@dataclass
class _Handles:
    executable: int = 0
    graph: int = 0
    number: int = 0  # of its capture, or 0 if that is not known


def _raw(value: Any, role: str, classes: tuple[str, str]) -> int:
    if isinstance(value, ctypes.c_void_p):
        handle = value.value or 0
    elif type(value) is int or type(value).__name__ in classes:
        handle = int(value)
    else:
        raise TypeError(f"the {role} must be a torch.cuda.CUDAGraph or a {classes[0]}, not {type(value).__name__}")
    if not 0 <= handle < 1 << 64:
        raise ValueError(f"the {role}, {handle}, is not a handle")
    if not handle:
        raise ValueError(f"the {role} is null: its capture has not ended, or has failed")
    return handle


def _finished(graph: torch.cuda.CUDAGraph, role: str) -> _Handles:
    if not hasattr(graph, "raw_cuda_graph_exec"):
        raise _native.Error(f"PyTorch {torch.__version__} does not give out the handles of a CUDAGraph")
    try:
        graph.pool()
    except RuntimeError:
        raise ValueError(f"the {role}'s capture has not ended: it is under way, has failed or never began") from None
    capture = _captures.of(graph)
    handles = _Handles(number=capture.number if capture else 0)
    with contextlib.suppress(RuntimeError):  # without keep_graph there is only the executable
        handles.graph = graph.raw_cuda_graph()
    return handles


def _target(target: Any) -> _Handles:
    if not isinstance(target, torch.cuda.CUDAGraph):
        return _Handles(executable=_raw(target, "target", _EXECUTABLES))
    handles = _finished(target, "target")
    try:
        handles.executable = target.raw_cuda_graph_exec()
    except RuntimeError:  # with keep_graph, that is otherwise left to the first replay
        target.instantiate()
        handles.executable = target.raw_cuda_graph_exec()
    return handles


def _source(source: Any, role: str) -> _Handles:
    if not isinstance(source, torch.cuda.CUDAGraph):
        return _Handles(graph=_raw(source, role, _GRAPHS))
    handles = _finished(source, role)
    if not handles.graph:
        raise ValueError(f"the {role} has not kept its graph: make it with CUDAGraph(keep_graph=True)")
    return handles


@_wrapping.shielded
def _report(number: int, hazard: dict[str, Any]) -> None:
    if _debugger.poll():
        _graph_stop.report(number, hazard)


@_wrapping.shielded
def _follow(target: object, source: object) -> None:
    """From now on it is the source's memory that the target's replays need."""
    capture, other = _captures.of(target), _captures.of(source)
    if capture is None:
        return
    _as_captured.setdefault(capture, copy.copy(capture))
    work = _as_captured.get(other, other) if other else Capture(0, capture.device)
    for name in _WORK:
        setattr(capture, name, copy.copy(getattr(work, name)))


def update_graph(target: object, source: object, *, original: object = None) -> None:
    """Make an executable CUDA graph do the work of another graph, without instantiating that.

    `target` is a torch.cuda.CUDAGraph or a CUgraphExec; `source` a CUDAGraph made with keep_graph=True, or a CUgraph.
    `original` is the graph that a CUgraphExec was instantiated from, with which a refusal names the difference.
    """
    new = _source(source, "source")
    kept = 0 if original is None else _source(original, "original").graph
    old = _target(target)
    if refusal := _native.update_graph(old.executable, new.graph, kept or old.graph, old.number, new.number):
        hazard = json.loads(refusal)
        _report(old.number, hazard)
        raise GraphUpdateError(hazard)
    if isinstance(target, torch.cuda.CUDAGraph):
        # Its replays now use the source's pool, which is released with the source.
        target._tcgd_source = source  # type: ignore[attr-defined]
        _follow(target, source)
    else:
        _graph_launches.follow_update(old.executable, new.graph)
