"""Observations of a functional collective's result, which are made when the program waits for that."""

import weakref
from collections.abc import Callable
from typing import NamedTuple

import torch

from tcgd import _torch
from tcgd._base import _tensors


class _Awaited(NamedTuple):
    """The tensor itself may be gone by then, while a view of it lives on."""

    storage: "weakref.ref[torch.UntypedStorage]"
    dtype: torch.dtype
    offset: int
    shape: torch.Size
    strides: tuple[int, ...]
    observe: Callable[[torch.Tensor | None], None]


_awaited: list[_Awaited] = []


def postpone(result: torch.Tensor, observe: Callable[[torch.Tensor | None], None]) -> None:
    """`observe` is called once: with the tensor when it has arrived, or with None if the program never waits for it."""
    _finish(lambda storage: storage is None)
    layout = result.dtype, int(result.storage_offset()), result.shape, result.stride()
    _awaited.append(_Awaited(weakref.ref(result.untyped_storage()), *layout, observe))


def on_arrival(result: torch.Tensor) -> None:
    arrived = result.untyped_storage()
    _tensors.arrived.add(arrived)
    _finish(lambda storage: storage is arrived)


def give_up() -> None:
    _finish(lambda _: True)


def _finish(is_due: Callable[[torch.UntypedStorage | None], bool]) -> None:
    for entry in [entry for entry in _awaited if is_due(entry.storage())]:
        _awaited[:] = [other for other in _awaited if other is not entry]
        storage, tensor = entry.storage(), None
        if storage is not None and storage in _tensors.arrived:
            with _torch.no_dispatch_modes():
                tensor = torch.empty(0, dtype=entry.dtype, device=storage.device)
                tensor.set_(storage, entry.offset, entry.shape, entry.strides)
        entry.observe(tensor)


def forget() -> None:
    _awaited.clear()
