"""The ways in which a NaN gets out of the script's own code, other than into a module or backward."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import torch

from tcgd import _native
from tcgd._base import _tensors, _wrapping
from tcgd._model import _calls, _sites
from tcgd._state import _process
from tcgd._stop import _journal
from tcgd._tracking import _functions, _provenance
from tcgd._tracking._provenance import Cause

#: Whoever ended the program here would lose more than it saves: the rest of a run, or a file that is half written.
_PASSING = frozenset(["item", "tolist", "float", "bool", "repr", "str", "format", "save"])


def _show(name: str, tensor: torch.Tensor, into_weight: bool = False) -> None:
    if not _process.is_observed():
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
    """Its values have gone into something that is no floating-point tensor. A test is how NaN is masked, too."""
    if not isinstance(tensor, torch.Tensor) or _wrapping.is_tracing() or (is_test and not _is_loss(tensor)):
        return
    if not tensor.is_cpu or _tensors.has_nan(tensor):
        _show(_functions.name_of(function), tensor)
    _provenance.touch(tensor)


def _is_weight(tensor: torch.Tensor) -> bool:
    if isinstance(tensor, torch.nn.Parameter) or (tensor.requires_grad and tensor._base is None and tensor.is_leaf):
        return True
    tables = (
        _native.members(_sites.every(), operator.attrgetter(table))[0].values() for table in ("_parameters", "_buffers")
    )
    return _provenance.is_among(tensor, (member[2] for member in itertools.chain(*tables)))


@_wrapping.shielded
def on_operation(
    function: object, effect: int, args: tuple[Any, ...], kwargs: dict[str, Any] | None, written: object, had_nan: int
) -> None:
    name = _functions.name_of(function)
    # Of a tensor's attributes, only `data` is its values.
    if _wrapping.is_tracing() or (name == "__set__" and _functions.attribute_of(function) != "data"):
        return
    for tensor in _provenance.follow(name, effect, (*args, *(kwargs or {}).values()), written, bool(had_nan)):
        if (
            effect >= _native.EFFECT_UPDATES
            and _provenance.trace(tensor).cause >= Cause.ACCOUNTED_FOR
            and _is_weight(tensor)
        ):
            _show(name, tensor, into_weight=True)


@_wrapping.shielded
def _after_saving(saved: object) -> None:
    for tensor in _tensors.within(saved) if not _wrapping.is_tracing() else ():
        if _tensors.has_nan(tensor):
            _show("save", tensor)


def wrap_saving(save: Callable[..., Any], is_wanted: Callable[[], bool]) -> Callable[..., Any]:
    """For a function whose first argument is a tensor or a dict of them, bound for a file."""

    @functools.wraps(save)
    @_wrapping.never_compiled
    def run(*args: Any, **kwargs: Any) -> Any:
        result = save(*args, **kwargs)
        if not torch.compiler.is_compiling() and is_wanted():
            _after_saving(args[0] if args else kwargs)
        return result

    return run
