"""Reading attributes and finding tensors in objects of any class, without running the objects' own code."""

import contextlib
import enum
import itertools
import types
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from tcgd import _torch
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


def static(kind: type, name: str) -> Any:
    """What every class has, such as `__name__`, past any metaclass."""
    return vars(type)[name].__get__(kind)


def _tables_of(kind: type) -> list[Mapping[str, Any]]:
    return [static(base, "__dict__") for base in static(kind, "__mro__")]


def dictionary_of(thing: object) -> Any:
    """Its own `__dict__`, or an empty one. No property or `__getattribute__` stands in for that."""
    for table in _tables_of(type(thing)):
        if type(descriptor := table.get("__dict__")) in (types.GetSetDescriptorType, types.MemberDescriptorType):
            with contextlib.suppress(AttributeError, TypeError):
                return descriptor.__get__(thing)  # type: ignore[union-attr]
    return {}


def slots_of(thing: object, with_native: bool = False) -> dict[str, object]:
    """Those that are set. A class that is written in C has such fields too, as a `partial` has its `args`."""
    slots = {}
    for table in reversed(_tables_of(type(thing))):
        for name, descriptor in list(table.items()) if with_native or "__slots__" in table else ():
            if type(descriptor) is types.MemberDescriptorType and name != "__dict__":
                with contextlib.suppress(AttributeError, TypeError):
                    slots[name] = descriptor.__get__(thing)
    return slots


def namespaces_of(thing: object) -> list[Any]:
    """The dictionaries whose keys read as its attributes. A module has three more, once its __init__() has begun."""
    own = dictionary_of(thing)
    names = _torch.MEMBER_TABLES if issubclass(type(thing), nn.Module) else ()
    return [own, *(own[name] for name in names if name in own)]


def member(owner: object, name: str) -> object:
    """One attribute, or None."""
    return next((table[name] for table in (*namespaces_of(owner), slots_of(owner)) if name in table), None)


def attributes_of(value: Any) -> dict[str, object]:
    """Those that may hold a call's tensors."""
    return {} if isinstance(value, _NOT_SEARCHED) else slots_of(value) | dict(dictionary_of(value))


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
