"""Keeping a call's arguments as they were at its start, without keeping any of the program's tensors alive."""

import enum
import numbers
import types
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

_CONSTANTS = frozenset(
    [type(None), bool, int, float, str, bytes, slice, range, type(...), torch.Size, torch.dtype, torch.device]
)
_OTHER_CONSTANTS = numbers.Number, enum.Enum, torch.layout, torch.memory_format
#: An object with more in it than this is not taken apart, and has to be alive at the rerun.
_MAX_ITEMS = 2048
_MAX_DEPTH = 12


class GoneError(Exception):
    """Something that a rerun needs is no longer there. The message says what."""


class _TooLargeError(Exception):
    pass


class Kept:
    """It stands for a value that is not a constant."""

    __slots__ = ()

    def restore(self, tensor_of: "TensorOf") -> Any:
        return tensor_of(self)


TensorOf = Callable[[Any], Any]


def restore(kept: Any, tensor_of: TensorOf) -> Any:
    """`tensor_of` is given what `keep_tensor` has returned."""
    return kept.restore(tensor_of) if isinstance(kept, Kept) else kept


@dataclass(slots=True)
class _Container(Kept):
    kind: type
    keys: list[Any] | None
    items: list[Any]

    def restore(self, tensor_of: TensorOf) -> Any:
        items = [restore(item, tensor_of) for item in self.items]
        if self.keys is None:
            return self.kind(items) if self.kind in (tuple, list) else self.kind(*items)
        members = dict(zip(self.keys, items, strict=True))
        if self.kind is dict:
            return members
        made: Any = types.SimpleNamespace() if self.kind is types.SimpleNamespace else object.__new__(self.kind)
        vars(made).update(members)
        return made


@dataclass(slots=True)
class _Reference(Kept):
    kind: type
    reference: Callable[[], Any] | None

    def restore(self, tensor_of: TensorOf) -> Any:
        value = self.reference() if self.reference else None
        if value is None:
            raise GoneError(f"an argument of the type {self.kind.__name__} is gone")
        return value


@dataclass(slots=True)
class _Member(Kept):
    """A tensor in an object such as a KV cache, which is too large to copy at each call."""

    tensor: "weakref.ref[torch.Tensor]"
    shape: torch.Size
    owner: _Reference
    path: tuple[Any, ...]

    def restore(self, tensor_of: TensorOf) -> Any:
        """One that was replaced by a longer tensor is taken to be the start of that. The rerun's result shows if so."""
        tensor = self.tensor()
        if tensor is not None:
            return tensor.detach()
        now = self.owner.restore(tensor_of)
        try:
            for key in self.path:
                now = now[key] if isinstance(now, tuple | list | dict) else vars(now)[key]
            start = now.detach()[tuple(map(slice, self.shape))]
        except (LookupError, TypeError, AttributeError):
            start = None
        if start is None or start.shape != self.shape:
            raise GoneError(f"a tensor in its {self.owner.kind.__name__} has been replaced")
        return start.clone(memory_format=torch.contiguous_format)


def _refer(value: object) -> _Reference:
    try:
        weak = weakref.WeakMethod(value) if type(value) is types.MethodType else weakref.ref(value)
    except TypeError:
        weak = None
    return _Reference(type(value), weak)


def _is_record(kind: Any) -> bool:
    """Whether an instance is nothing but its attributes."""
    if kind is types.SimpleNamespace:
        return True
    is_plain = kind.__new__ is object.__new__ and kind.__dictoffset__ and not hasattr(kind, "__del__")
    has_slots = any(vars(base).get("__slots__") for base in kind.__mro__)
    return bool(is_plain) and not has_slots and not issubclass(kind, torch.nn.Module)


class Keeper:
    """It runs none of the arguments' own code."""

    def __init__(self, keep_tensor: Callable[[torch.Tensor], Kept]) -> None:
        self.keep_tensor, self.room = keep_tensor, _MAX_ITEMS

    def keep(self, value: object) -> Any:
        kind = type(value)
        if kind in _CONSTANTS:
            return value
        if issubclass(kind, torch.Tensor):
            return self.keep_tensor(value)  # type: ignore[arg-type]
        try:
            self.room = _MAX_ITEMS
            return self._keep(value, None, ())
        except _TooLargeError:
            return _refer(value)

    def _keep(self, value: Any, owner: _Reference | None, path: tuple[Any, ...]) -> Any:
        kind = type(value)
        if kind in _CONSTANTS:
            return value
        if issubclass(kind, torch.Tensor):
            is_member = owner is not None and not value.requires_grad and not value.is_nested
            if owner is None or not is_member or owner.reference is None or len(path) < 2:
                return self.keep_tensor(value)
            return _Member(weakref.ref(value), value.shape, owner, path)
        if issubclass(kind, _OTHER_CONSTANTS):
            return value
        keys = None
        if kind in (tuple, list) or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
            items = value
        elif kind is dict:
            keys, items = list(value), list(value.values())
        elif _is_record(kind):
            keys, items = list(vars(value)), list(vars(value).values())
            owner, path = (owner, path) if owner else (_refer(value), ())
        else:
            return _refer(value)
        self.room -= len(items)
        if self.room < 0 or len(path) > _MAX_DEPTH or not _CONSTANTS.issuperset(map(type, keys or ())):
            raise _TooLargeError
        places = zip(keys or range(len(items)), items, strict=False)
        return _Container(kind, keys, [self._keep(item, owner, (*path, key)) for key, item in places])
