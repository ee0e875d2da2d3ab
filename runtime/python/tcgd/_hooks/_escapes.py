"""The ways in which a NaN gets out of the script's own code, other than into a module or backward."""

import functools
import itertools
from typing import Any

import torch

from tcgd import _native, _torch
from tcgd._base import _objects, _tensors, _wrapping
from tcgd._model import _calls, _naming, _registry, _sites
from tcgd._stop import _debugger, _events
from tcgd._tracking import _captures, _dummy_runs, _functions, _provenance, _tape
from tcgd._tracking._provenance import Cause

#: A stop at one of these does not end the program, which would lose the rest of a run or leave a file half written.
_PASSING = frozenset(["item", "tolist", "float", "bool", "repr", "str", "format", "save"])


def _note_unknown_origin(name: str) -> None:
    """An escaped NaN may be data or a fault. Count a gap, which does not stop the program but rules out `clean`."""
    if _debugger.is_observed() and not (_native.expects_nonfinite() or _dummy_runs.is_on_stack()):
        probe = _sites.script.probe(f"out.{name.strip('_')}")
        _events.note_gap(_calls.outside(), probe, _native.FORWARD, _native.GAP_UNKNOWN_ORIGIN, _native.GUARD_ONLY)


def _observe(name: str, tensor: torch.Tensor, into_weight: bool = False) -> None:
    if not _debugger.is_observed():
        return
    name = name.strip("_")
    # What the device has found so far may account for this one.
    if not tensor.is_cpu and name in _PASSING:
        _events.drain(_events.PATIENCE)
    mark = _provenance.trace(tensor)
    flags = _native.GUARD_ONLY | (name in _PASSING) * _native.PASSING
    flags |= (mark.cause < (Cause.ACCOUNTED_FOR if into_weight else Cause.COMPUTED)) * _native.EXCUSED
    if not into_weight and _dummy_runs.is_on_stack():
        flags |= _native.EXCUSED
    elif mark.cause is Cause.UNKNOWN:
        flags |= _native.DOUBTFUL
    phase = _native.OPTIMIZER if into_weight and mark.cause is Cause.ACCOUNTED_FOR else _native.FORWARD
    probe = _sites.script.probe(f"out.{name}")
    _tape.note_output(_sites.script.name(f"out.{name}"), tensor)
    _events.observe(_calls.outside(), probe, phase, tensor, flags, _events.Notes(op=mark.op))
    if not tensor.is_cpu and name in _PASSING:
        _events.catch_up()


def after_call(inputs: _tensors.Named) -> None:
    """The script has called a module. Had that spread a NaN of its inputs, there would have been a stop."""
    for _, tensor in inputs:
        if (mark := _provenance.get(tensor)) and mark.cause is Cause.UNKNOWN:
            _observe("call", tensor)


@_wrapping.shielded
def plain_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """A plain tensor with a subclass's values. If it keeps those to itself, any tensor in it that holds a NaN."""
    if _torch.is_tracing():
        return None
    if (plain := _tensors.readable(tensor)) is not None:
        with _torch.no_dispatch_modes():
            return torch.Tensor.detach(plain)
    inner = _tensors.within(_objects.attributes_of(tensor))
    return next((each for each in inner if each.is_cpu and _tensors.has_nan(each)), None)


def _is_script() -> bool:
    """The mode also runs where a module has switched streams, and that is no code outside modules."""
    frames = _calls.thread.frames
    return not _torch.is_tracing() and not (frames and frames[-1].stream)


def _is_loss(tensor: torch.Tensor) -> bool:
    mark = _provenance.get(tensor)
    return tensor.requires_grad or (mark is not None and mark.is_loss)


@_wrapping.shielded
def on_escape(function: object, tensor: object, is_test: bool) -> None:
    """Its values have left floating-point tensors. A test may be there to mask NaN, so it counts only on a loss."""
    if not isinstance(tensor, torch.Tensor) or not _is_script() or (is_test and not _is_loss(tensor)):
        return
    if _tensors.readable(tensor) is None:
        _note_unknown_origin(_functions.name_of(function))
    elif not tensor.is_cpu or _tensors.has_nan(tensor):
        _observe(_functions.name_of(function), tensor)
    _provenance.touch(tensor)


def _is_trained(tensor: torch.Tensor) -> bool:
    is_leaf = tensor.requires_grad and _torch.base_of(tensor) is None and tensor.is_leaf
    return is_leaf or isinstance(tensor, torch.nn.Parameter)


def _is_weight(tensor: torch.Tensor) -> bool:
    if _is_trained(tensor):
        return True
    members = itertools.chain(_registry.module_parameters().values(), _registry.module_buffers().values())
    return _provenance.is_among(tensor, (member[2] for member in members))


@_wrapping.shielded
def on_operation(
    function: object, effect: int, args: tuple[Any, ...], kwargs: dict[str, Any] | None, written: object, had_nan: int
) -> None:
    name = _functions.name_of(function)
    # Of a tensor's attributes, only `data` is its values.
    if not _is_script() or (name == "__set__" and _functions.attribute_of(function) != "data"):
        return
    if effect < _native.EFFECT_UPDATES:
        _tape.note_bad_result(function, args, kwargs, written)
    # The memo of deepcopy() holds the copy itself.
    arguments = args[:1] if name == "__deepcopy__" else (*args, *(kwargs or {}).values())
    for tensor in _provenance.follow(name, effect, arguments, written, bool(had_nan)):
        if effect >= _native.EFFECT_UPDATES and _provenance.trace(tensor).cause >= Cause.UNKNOWN and _is_weight(tensor):
            _observe(name, tensor, into_weight=True)


@functools.lru_cache(maxsize=1)
def _storages_of_members(as_of: tuple[int, int]) -> frozenset[int]:
    members = itertools.chain(_registry.module_parameters().values(), _registry.module_buffers().values())
    return frozenset(_tensors.describe(member[2]).storage for member in members)


@_wrapping.shielded
def on_device_write(function: object, written: object) -> None:
    """An operation has written in place on a device, where it is not known whether that was a NaN."""
    for tensor in _tensors.within(written) if _is_script() and not _captures.open_count else ():
        mark, storage = _provenance.get(tensor), _tensors.describe(tensor).storage
        if not storage or (mark is not None and (mark.op or mark.cause < Cause.UNKNOWN)):
            continue
        if _is_trained(tensor) or storage in _storages_of_members((_native.current_step(), _naming.tree_walks)):
            _observe(_functions.name_of(function), tensor, into_weight=True)


@_wrapping.shielded
def after_saving(saved: object) -> None:
    for tensor in _tensors.within(saved) if not _torch.is_tracing() else ():
        if _tensors.has_nan(tensor):
            _observe("save", tensor)
        elif _tensors.readable(tensor) is None and plain_of(tensor) is not None:
            _note_unknown_origin("save")
