"""Finding the tensors in objects of any class, without running the objects' own code."""

import enum
import itertools
import types
from typing import Any

import torch
from torch import nn

from tcgd._base import _tensors
from tcgd._base._tensors import Named

#: Their tensors have probes of their own, or have nothing to do with the call.
_NOT_SEARCHED = (
    nn.Module,
    torch.optim.Optimizer,
    torch.utils.data.Dataset,
    torch.utils.data.DataLoader,
    torch.autograd.function.FunctionCtx,
    type,
    enum.Enum,
    types.ModuleType,
    types.FunctionType,
    types.MethodType,
)
_MAX_OBJECTS = 512


def attributes_of(value: Any) -> dict[str, object]:
    if isinstance(value, _NOT_SEARCHED):
        return {}
    slots = (member for kind in type(value).__mro__ if "__slots__" in vars(kind) for member in vars(kind).values())
    attributes = {slot.__name__: _read(slot, value) for slot in slots if type(slot) is types.MemberDescriptorType}
    try:
        return attributes | dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        return attributes


def _read(slot: types.MemberDescriptorType, value: object) -> object:
    try:
        return slot.__get__(value)
    except AttributeError:
        return None


def search(others: list[tuple[str, object]], found: Named) -> int:
    """Add the tensors in these named objects to `found`. It returns how many objects it has looked into."""
    seen = set()
    for path, other in itertools.islice(others, _MAX_OBJECTS):
        if id(other) not in seen and (attributes := attributes_of(other)):
            seen.add(id(other))
            _tensors.find_all(others, attributes, path, found)
    return len(seen)


def tensors_in(value: object) -> list[torch.Tensor]:
    others: list[tuple[str, object]] = []
    search(others, found := _tensors.find_all(others, value, "", []))
    return [tensor for _, tensor in found]
