"""The ways in which a NaN gets out of the script's own code, other than into a module or backward."""

import itertools
from typing import Any

import torch

from tcgd import _native, _torch
from tcgd._base import _tensors, _wrapping
from tcgd._model import _calls, _registry, _sites
from tcgd._stop import _debugger, _journal
from tcgd._tracking import _functions, _provenance
from tcgd._tracking._provenance import Cause

#: A stop at one of these does not end the program, which would lose the rest of a run or leave a file half written.
_PASSING = frozenset(["item", "tolist", "float", "bool", "repr", "str", "format", "save"])


def _observe(name: str, tensor: torch.Tensor, into_weight: bool = False) -> None:
    if not _debugger.is_observed():
        return
    name = name.strip("_")
    # What the device has found so far may account for this one.
    if not tensor.is_cpu and name in _PASSING:
        _journal.drain(_journal.PATIENCE)
    mark = _provenance.trace(tensor)
    flags = _native.GUARD_ONLY | (name in _PASSING) * _native.PASSING
    flags |= (mark.cause < (Cause.ACCOUNTED_FOR if into_weight else Cause.COMPUTED)) * _native.EXCUSED
    phase = _native.OPTIMIZER if into_weight and mark.cause is Cause.ACCOUNTED_FOR else _native.FORWARD
    probe = _sites.script.probe(f"out.{name}")
    _journal.observe(_calls.outside(), probe, phase, tensor, flags, _journal.Notes(op=mark.op))


def _is_loss(tensor: torch.Tensor) -> bool:
    mark = _provenance.get(tensor)
    return tensor.requires_grad or (mark is not None and mark.is_loss)


@_wrapping.shielded
def on_escape(function: object, tensor: object, is_test: bool = False) -> None:
    """Its values have left floating-point tensors. A test may be there to mask NaN, so it counts only on a loss."""
    if not isinstance(tensor, torch.Tensor) or _torch.is_tracing() or (is_test and not _is_loss(tensor)):
        return
    if not tensor.is_cpu or _tensors.has_nan(tensor):
        _observe(_functions.name_of(function), tensor)
    _provenance.touch(tensor)


def _is_weight(tensor: torch.Tensor) -> bool:
    if isinstance(tensor, torch.nn.Parameter) or (
        tensor.requires_grad and _torch.base_of(tensor) is None and tensor.is_leaf
    ):
        return True
    members = itertools.chain(_registry.module_parameters().values(), _registry.module_buffers().values())
    return _provenance.is_among(tensor, (member[2] for member in members))


@_wrapping.shielded
def on_operation(
    function: object, effect: int, args: tuple[Any, ...], kwargs: dict[str, Any] | None, written: object, had_nan: int
) -> None:
    name = _functions.name_of(function)
    # Of a tensor's attributes, only `data` is its values.
    if _torch.is_tracing() or (name == "__set__" and _functions.attribute_of(function) != "data"):
        return
    for tensor in _provenance.follow(name, effect, (*args, *(kwargs or {}).values()), written, bool(had_nan)):
        if (
            effect >= _native.EFFECT_UPDATES
            and _provenance.trace(tensor).cause >= Cause.ACCOUNTED_FOR
            and _is_weight(tensor)
        ):
            _observe(name, tensor, into_weight=True)


@_wrapping.shielded
def after_saving(saved: object) -> None:
    for tensor in _tensors.within(saved) if not _torch.is_tracing() else ():
        if _tensors.has_nan(tensor):
            _observe("save", tensor)
