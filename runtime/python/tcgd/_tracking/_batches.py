"""Which samples of a dataset the rows of a tensor are, from a DataLoader to the module that is given it."""

import numbers
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from tcgd import _torch
from tcgd._base import _tensors, _wrapping

#: Row N of their result comes from row N of their inputs.
_KEEPING_ROWS = frozenset(
    """to cuda cpu float double half bfloat16 long int type type_as contiguous clone detach pin_memory requires_grad_
    view reshape flatten unsqueeze squeeze add sub mul div add_ sub_ mul_ div_ clamp normalize
    __add__ __sub__ __mul__ __truediv__ __radd__ __rsub__ __rmul__""".split()  # noqa: SIM905
)


class Batch(NamedTuple):
    samples: list[int]
    is_in_order: bool  # a collate_fn of the program's may sort or drop them


#: By the identities of the tensors.
batched: dict[int, tuple["weakref.ref[torch.Tensor]", Batch]] = {}
#: By a loader's iterator, the indices of the batches that it has asked for and not yet given out.
_asked: "weakref.WeakKeyDictionary[Any, deque[Any]]" = weakref.WeakKeyDictionary()


def install() -> None:
    if not all(hasattr(_torch.LoaderIterator, name) for name in (_torch.RESET_LOADER, _torch.NEXT_INDEX)):
        return
    _wrapping.wrap(_torch.LoaderIterator, _torch.RESET_LOADER, _wrapping.before(_on_reset))
    _wrapping.wrap(_torch.LoaderIterator, _torch.NEXT_INDEX, _wrap_next_index)
    _wrapping.wrap(_torch.LoaderIterator, "__next__", _wrap_next)


@_wrapping.shielded
def _on_reset(iterator: Any, *args: object, **kwargs: object) -> None:
    """Workers are sent indices ahead, so an epoch has to be followed from its start."""
    _asked[iterator] = deque()


def _wrap_next_index(next_index: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def run(self: Any) -> Any:
        index = next_index(self)
        _on_index(self, index)
        return index

    return run


@_wrapping.shielded
def _on_index(iterator: Any, index: object) -> None:
    if _torch.gives_batches_in_order(iterator) and (iterator in _asked or not _torch.has_workers(iterator)):
        # A batch sampler may use its list again.
        _asked.setdefault(iterator, deque()).append(list(index) if isinstance(index, list | tuple) else None)


def _wrap_next(next_batch: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def run(self: Any) -> Any:
        batch = None
        try:
            batch = next_batch(self)
            return batch
        finally:
            _on_batch(self, batch)

    return run


@_wrapping.shielded
def _on_batch(iterator: Any, value: object) -> None:
    samples = asked.popleft() if (asked := _asked.get(iterator)) else None
    if samples and all(isinstance(each, numbers.Integral) for each in samples):
        is_default = _torch.collate_of(iterator) is torch.utils.data.default_collate
        _note(Batch(list(map(int, samples)), is_default), _tensors.within(value))


def _forget(identity: int, reference: object) -> None:
    if batched.get(identity, (None,))[0] is reference:
        del batched[identity]


def _note(batch: Batch, tensors: Sequence[torch.Tensor]) -> None:
    for tensor in tensors:
        if not tensor.is_nested and (not batch.is_in_order or tensor.shape[:1] == (len(batch.samples),)):
            batched[id(tensor)] = _wrapping.on_death(tensor, _forget, id(tensor)), batch


def batch_of(tensors: Sequence[torch.Tensor]) -> Batch | None:
    """None if they are of several."""
    found = [entry[1] for tensor in tensors if (entry := batched.get(id(tensor)))] if batched else []
    return found[0] if found and all(batch is found[0] for batch in found) else None


def follow(name: str, batch: Batch, results: Sequence[torch.Tensor]) -> None:
    """Of another operation's results it is known only that they come from these samples."""
    _note(batch if name in _KEEPING_ROWS else batch._replace(is_in_order=False), results)
