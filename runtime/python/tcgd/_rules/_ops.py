"""`probe --ops`: a probe on each operation inside chosen modules, and on each autograd node that they make."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import torch

from tcgd import _native, _torch
from tcgd._base import _wrapping
from tcgd._model import _calls
from tcgd._model._calls import Call, Frame, Ops
from tcgd._source import _origins
from tcgd._state import _process
from tcgd._stop import _events
from tcgd._tracking import _autograd


class _Thread(threading.local):
    script_mode: "_OpMode | None" = None
    script: Frame | None = None  # stands for the code outside every module, in `script_step`
    script_step = -1
    last: tuple[Ops, dict[str, object], int] | None = None  # the last operation, and the next node then


_thread = _Thread()


class _OpMode(_torch.DispatchMode):
    @_torch.never_compiled
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # TorchScript reads its constants, and a mode is given a Python number for each that was one.
        if func is _torch.read_scalar and not isinstance(args[0], torch.Tensor):
            return args[0]
        begun = _begin(func, args, kwargs or {})
        result = func(*args, **(kwargs or {}))
        if begun is not None:
            _end(*begun, result)
        return result


@_wrapping.shielded
def push_mode() -> _OpMode | None:
    """Start seeing operations. It returns the new mode, or None if the thread has one already."""
    if any(isinstance(mode, _OpMode) for mode in _torch.dispatch_modes()):
        return None
    _torch.push_dispatch_mode(mode := _OpMode())
    return mode


pop_mode = _wrapping.shielded(_OpMode.leave)


def follow_script() -> None:
    """Start or stop seeing the main thread's code outside modules. Our mode goes under any of the program's."""
    if not (_process.wants & _native.WANT_OPS and _native.wants_ops(_native.SITE_SCRIPT)):
        leave_script()
    elif not _torch.dispatch_modes() and threading.current_thread() is threading.main_thread():
        _thread.script_mode = push_mode()


def leave_script() -> None:
    mode = _thread.script_mode
    if mode is not None and _torch.dispatch_modes() == [mode]:
        pop_mode(mode)
        _thread.script_mode = _thread.script = None


def _current_frame() -> Frame | None:
    thread = _calls.thread
    if thread.frames or _thread.script_mode is None or _torch.in_backward():
        return thread.frames[-1] if thread.frames else None
    step = _native.current_step()
    if _thread.script is None or _thread.script_step != step:
        _thread.script, _thread.script_step = Frame(_calls.outside(), None, _native.FORWARD, [], ops=Ops()), step
    _thread.script.phase = _native.OPTIMIZER if thread.updating else _native.FORWARD
    return _thread.script


def _note_nodes(ops: Ops, location: dict[str, object], makes_node: bool) -> None:
    """An operation's node is numbered just before it runs. Any other new node belongs to the previous operation."""
    following = _torch.next_sequence()
    if _thread.last is not None:
        owner, last_location, first = _thread.last
        for sequence in range(first, following - makes_node) if following - first < 8 else ():
            owner.locations.setdefault(sequence, last_location)
    if makes_node:
        ops.locations.setdefault(following - 1, location)
    _thread.last = ops, location, following


@_wrapping.shielded
def _begin(func: Any, args: Any, kwargs: Any) -> tuple[Frame, _origins.Operation, dict[str, object]] | None:
    frame = None if _calls.thread.idle or not _process.wants or _torch.is_tracing() else _current_frame()
    if frame is None or frame.ops is None:
        _thread.last = None
        return None
    operation = _origins.Operation(func, args, kwargs)
    op = operation.begin() if operation.makes_values else _origins.location()
    _note_nodes(frame.ops, op, any(tensor.requires_grad for _, tensor in operation.arguments))
    return (frame, operation, op) if operation.makes_values else None


@_wrapping.shielded
def _end(frame: Frame, operation: _origins.Operation, op: dict[str, object], result: object) -> None:
    results = operation.end(result)
    if frame.ops is None or not results:
        return
    role = f"op.{frame.ops.count}.{operation.name}"
    frame.ops.count += 1
    for number, tensor in enumerate(results):
        probe = frame.call.site.probe(f"{role}.{number}" if len(results) > 1 else role)
        _events.observe(frame.call, probe, frame.phase, tensor, notes=_events.Notes(op=op))


def hook_nodes(frame: Frame | None, outputs: Sequence[Any]) -> None:
    """Probe the nodes that a call's own code has made and that these depend on. None stands for the script."""
    frame = frame or _thread.script
    if frame is None or frame.ops is None or not frame.ops.locations:
        return
    _note_nodes(frame.ops, {}, False)
    _thread.last = None
    locations, frame.ops.locations = frame.ops.locations, {}
    own = [node for node in _autograd.reachable(outputs, min(locations)) if _torch.sequence_of(node) in locations]
    for number, node in enumerate(sorted(own, key=_torch.sequence_of)):
        name = node.name().rpartition("::")[2]
        op = {**locations[_torch.sequence_of(node)], "name": name, "backward": True}
        node.register_hook(functools.partial(_on_node, frame.call, f"grad_op.{number}.{name}", op))


@_wrapping.shielded
def _on_node(call: Call, role: str, op: dict[str, object], results: Sequence[Any], inputs: Sequence[Any]) -> None:
    node = _torch.current_node()
    if not _process.wants or node is None:
        return
    _origins.begin(
        op, [(_origins.key_of_slot((node, n)), tensor) for n, tensor in enumerate(inputs) if tensor is not None]
    )
    slots = enumerate(zip(node.next_functions, results, strict=False))
    given = [(n, _origins.key_of_slot(to), grad) for n, (to, grad) in slots if to[0] is not None and grad is not None]
    for _, key, tensor in given:
        _origins.add_result(key, tensor)
    for number, key, tensor in given:
        probe = call.site.probe(f"{role}.{number}" if len(results) > 1 else role)
        _events.observe(call, probe, _native.BACKWARD, tensor, notes=_events.Notes(keys=[key], op=op))
