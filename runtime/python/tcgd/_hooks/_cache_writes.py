"""Probing the values that a call writes into a cache that is too large to be scanned around each call."""

from collections.abc import Iterator
from typing import Any

import torch

from tcgd import _native, _torch
from tcgd._base import _tensors, _wrapping
from tcgd._model import _calls, _globals
from tcgd._model._calls import Frame
from tcgd._stop import _events


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if _native.is_ordinary(tensor) else 0


def follow(frame: Frame, member: str, role: str, cache: torch.Tensor) -> None:
    """The call's own code then has to run under `mode`."""
    if address := _address(cache):
        frame.large_caches = (frame.large_caches or {}) | {address: (member, role)}


def _declared_targets(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[torch.Tensor]:
    """What an operator's schema says that it writes, as that of an engine's kernel does of its cache."""
    overloads = function.overloads() if type(function).__name__ == "OpOverloadPacket" else None
    for overload in [getattr(function, name) for name in overloads] if overloads else [function]:
        schema = _torch.schema_of(overload)
        for place, formal in enumerate(schema.arguments if schema else ()):
            if formal.alias_info and formal.alias_info.is_write:
                is_positional = place < len(args) and not formal.kwarg_only
                yield from _tensors.within(args[place] if is_positional else kwargs.get(formal.name))


@_wrapping.shielded
def _before_operation(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None, target: object) -> None:
    frame = _calls.thread.frames[-1]
    caches = frame.large_caches or {}
    targets = [*_tensors.within(target), *_declared_targets(function, args, kwargs or {})]
    written = next((caches[address] for address in map(_address, targets) if address in caches), None)
    # What an operation computes into `out=` may have its inputs' NaN masked.
    if written is None or (kwargs and target is not None and target is kwargs.get("out")):
        return
    member, role = written
    for tensor in _tensors.within((args, kwargs)):
        if tensor.is_floating_point() and _address(tensor) not in caches and all(tensor is not t for t in targets):
            flags = _native.GUARD_ONLY | _native.STORED
            _events.observe_all(frame.call, member, frame.phase, [(role + _globals.WRITTEN, tensor)], flags)


class _Mode(torch.overrides.TorchFunctionMode):
    def __init__(self) -> None:
        vars(self)["__torch_function__"] = _native.announcing_function(self, _before_operation)


mode = _Mode()
