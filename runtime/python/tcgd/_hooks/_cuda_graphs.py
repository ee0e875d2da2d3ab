"""Following the captures and replays of torch.cuda.CUDAGraph, through which all of PyTorch's graphs go."""

import contextlib
import functools
import gc
import json
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from tcgd import _native
from tcgd._base import _scratch, _wrapping
from tcgd._hooks import _scalers
from tcgd._model import _calls, _sites
from tcgd._rules import _hazards, _parameters, _replicas
from tcgd._source import _origins, _stacks
from tcgd._state import _process
from tcgd._stop import _journal
from tcgd._tracking import _captures
from tcgd._tracking._captures import Capture

_MANAGERS = ("make_graphed_callables", "cudagraphify_impl", "_record", "__init__")


def wrap_begin(begin: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(begin)
    @_wrapping.never_compiled
    def run(self: Any, *args: Any, **kwargs: Any) -> None:
        _before_capture()
        begin(self, *args, **kwargs)
        _on_capture(self)

    return run


@_wrapping.shielded
def _before_capture() -> None:
    if _process.has_board():
        _process.poll()
        _journal.drain()
        _captures.sweep()
        _native.capture_prepare(torch.cuda.current_device())


def _is_managed(stack: _stacks.Stack) -> bool:
    """Whether PyTorch itself is capturing."""
    callers = (
        code for code, _ in stack if not code.co_filename.startswith(_origins.OURS) and code.co_name != "__enter__"
    )
    code = next(callers, None)
    return code is not None and code.co_filename.startswith(_origins.TORCH) and code.co_name in _MANAGERS


@_wrapping.shielded
def _on_capture(graph: Any) -> None:
    if not _process.has_board():
        return
    device, stack, thread = torch.cuda.current_device(), _stacks.stack(), _calls.thread
    managed = _is_managed(stack)
    number = _native.capture_begin(device, _scratch.stream_of(device), not managed)
    if not number:
        return
    capture = Capture(number, device, stack, managed)
    _captures.register(graph, capture)
    _captures.open_count += 1
    # Even inside a call that is not observed, the graph gets its probes.
    capture.restore.append(functools.partial(setattr, thread, "idle", thread.idle))
    thread.idle = False
    if _process.poll() & _native.WANT_HAZARDS and not managed:
        capture.restore.append(_hazards.watch_operations(capture))


def wrap_end(end: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(end)
    @_wrapping.never_compiled
    def run(self: Any, *args: Any, **kwargs: Any) -> None:
        capture, failed = _captures.of(self), True
        if capture is None or capture.ended:
            return end(self, *args, **kwargs)
        try:
            _before_end(capture)
            end(self, *args, **kwargs)
            failed = False
        finally:
            _on_end(self, capture, failed)

    return run


@_wrapping.shielded
def _before_end(capture: Capture) -> None:
    capture.ended = True
    _captures.open_count -= 1
    while capture.restore:
        capture.restore.pop()()
    _native.capture_seal(capture.number)


def _facts(graph: Any, capture: Capture) -> str:
    with contextlib.suppress(RuntimeError):
        capture.pool = tuple(graph.pool())
    return json.dumps({"pool": capture.pool, "stack": _stacks.describe(capture.stack)})


@_wrapping.shielded
def _on_end(graph: Any, capture: Capture, failed: bool) -> None:
    facts = "{}"
    try:
        facts = _facts(graph, capture)
    finally:
        _native.capture_end(capture.number, failed, facts)
        _process.poll()
    if not failed:
        _captures.settle(capture)
        _hazards.end_capture(capture)


def wrap_reset(reset: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(reset)
    @_wrapping.never_compiled
    def run(self: Any) -> None:
        reset(self)
        _captures.drop(id(self))

    return run


def wrap_replay(replay: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(replay)
    @_wrapping.never_compiled
    def run(self: Any) -> None:
        try:
            begun = _before_replay(self)
        except BaseException:
            # A signal's handler has raised it, most likely during a wait, when the orders are already posted.
            replay(self)
            raise
        try:
            replay(self)
        except RuntimeError:
            if begun is not None:
                _native.replay_failed(begun[0].number)
                begun[0].replays -= 1
            raise
        if begun is not None and _process.wants:
            _after_replay(*begun)

    return run


def _adopt(graph: Any) -> Capture | None:
    """Take in a graph that was captured before tcgd came."""
    capture = Capture(0, torch.cuda.current_device(), ended=True)
    facts = _facts(graph, capture)
    capture.number = _native.graph_adopt(capture.device, facts) if capture.pool is not None else 0
    if capture.number:
        _captures.register(graph, capture)
    return capture if capture.number else None


@_wrapping.shielded
def _before_replay(graph: Any) -> tuple[Capture, int, bool] | None:
    if not _process.has_board() or _captures.current() is not None:
        return None
    thread = _calls.thread
    nested = thread.idle or _wrapping.in_backward()
    within = (
        thread.frames[-1].call.site.number if thread.frames else _native.SITE_UNKNOWN if nested else _native.SITE_SCRIPT
    )
    if within == _native.SITE_SCRIPT:
        _process.poll()
    capture = _captures.of(graph) or _adopt(graph)
    if capture is None or not capture.ended or not _process.has_board():
        return None
    _scalers.reopen(capture.scalers)
    if _process.wants:
        _journal.drain()
        _replicas.compare()
        _captures.retire_lost(capture)
        if _process.wants & _native.WANT_HAZARDS:
            _hazards.before_replay(capture)
        _parameters.assume_gradients_seen(capture.gradients_seen)
    advice = _native.replay(capture.number, within, False)
    if advice == _native.REPLAY_WAIT_FIRST:
        _journal.drain(_journal.PATIENCE)
        advice = _native.replay(capture.number, within, True)
    capture.replays += 1
    if advice != _native.REPLAY_FREE:
        _journal.expect()
    return capture, advice, within == _native.SITE_SCRIPT


@_wrapping.shielded
def _after_replay(capture: Capture, advice: int, outermost: bool) -> None:
    if advice == _native.REPLAY_URGENT:
        _journal.drain(_journal.PATIENCE)
    if outermost:
        _process.after_count()
    if _process.wants & _native.WANT_ATTRS:
        _parameters.observe_attributes_of(capture.roots)
    if outermost and capture.roots:
        _parameters.observe_on_request(gradients=False)
        if capture.gradients_seen is not None:
            _parameters.observe_on_request(gradients=True)


def wrap_graphing(make: Callable[..., Any]) -> Callable[..., Any]:
    """make_graphed_callables warms up on sample inputs, and on gradients that are not initialised."""

    @functools.wraps(make)
    @_wrapping.never_compiled
    def run(callables: Any, *args: Any, **kwargs: Any) -> Any:
        _name_models(callables if isinstance(callables, tuple) else (callables,))
        _native.rehearse(True)
        try:
            return make(callables, *args, **kwargs)
        finally:
            _native.rehearse(False)

    return run


@_wrapping.shielded
def _name_models(callables: tuple[Any, ...]) -> None:
    """The parts of a model that has not been called yet must get the names that they would have in it."""
    parts = [part for part in callables if isinstance(part, nn.Module) and _sites.known(part) is None]
    if not parts or not _process.has_board():
        return
    modules = (item for item in gc.get_objects() if issubclass(type(item), nn.Module))
    parents = {id(child): module for module in modules for child in vars(module).get("_modules", {}).values()}
    for part in parts:
        line = [part]
        while (parent := parents.get(id(line[-1]))) is not None and not any(parent is seen for seen in line):
            line.append(parent)
        _sites.adopt(next((top for top in reversed(line) if type(top).forward is not nn.Module.forward), part), None)
