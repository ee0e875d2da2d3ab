"""FullyShardedDataParallel joins a unit's parameters, and gives each rank a stretch. This finds them in there."""

import math
from collections.abc import Iterator
from typing import Any

import torch

from tcgd import _torch
from tcgd._base import _tensors
from tcgd._model import _sites
from tcgd._model._registry import Member
from tcgd._model._structure import unwrapped

#: By the identity of an original parameter that the program still has, the number of its elements and its place.
_places: dict[int, tuple[int, Any]] = {}


def is_flattened(parameter: torch.Tensor) -> bool:
    return _torch.IS_FLATTENED in vars(parameter)


def forget() -> None:
    _places.clear()


def _parts_of(flat: Any) -> Iterator[tuple[int, Any]]:
    return zip(map(math.prod, _torch.flat_shapes(flat)), _torch.flat_places(flat), strict=True)


def _find_originals() -> None:
    for reference, _ in list(_sites.by_module.values()):
        handle = vars(reference() or object).get(_torch.FLAT_HANDLE)
        flat = getattr(handle, "flat_param", None)
        if flat is not None and (originals := _torch.flat_originals(flat)):
            _places.update(zip(map(id, originals), _parts_of(flat), strict=True))


def _cut(tensors: _tensors.Named, size: int, offset: int, numel: int, place: Any) -> _tensors.Named:
    """The tensors of that size become one parameter's stretch. Others, such as a count of steps, stay as they are."""
    count, start = place.numel_in_shard or 0, place.intra_param_start_idx or 0
    with _torch.no_dispatch_modes():
        return [
            (role, _tensors.stretch(tensor, offset, count, start, numel) if tensor.shape == (size,) else tensor)
            for role, tensor in tensors
        ]


def split(member: Member, tensors: _tensors.Named) -> Iterator[tuple[Member, _tensors.Named]]:
    """A flattened parameter's value, gradient or state, as those of the parameters that the model was made with."""
    parameter = member[2]
    if not hasattr(parameter, _torch.FLAT_OWNERS):
        if id(parameter) not in _places:
            _find_originals()
        numel, place = _places.get(id(parameter), (0, None))
        yield member, tensors if place is None else _cut(tensors, place.numel_in_shard or 0, 0, numel, place)
        return
    (size,) = _torch.flat_size(parameter)
    if parameter.shape != (size,):  # the program has gathered it
        yield member, tensors
        return
    for owner, (numel, place) in zip(getattr(parameter, _torch.FLAT_OWNERS), _parts_of(parameter), strict=True):
        site = _sites.known(unwrapped(owner.module))
        if site is not None and place.in_shard:
            yield (site, owner.param_name, parameter), _cut(tensors, size, place.offset_in_shard, numel, place)
