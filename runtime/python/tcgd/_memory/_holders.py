"""Who holds each live tensor on a GPU: a variable of the program's, autograd, native code, or only garbage."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from tcgd import _torch
from tcgd._base import _wrapping
from tcgd._memory import _heap, _paths
from tcgd._memory._heap import Hold
from tcgd._memory._notes import Note
from tcgd._memory._paths import Path
from tcgd._source._lines import text as _text

#: A device, and the address of a storage on it.
_Place = tuple[int, int]
_MAX_NODES = 500_000


def _is_tensor(thing: object) -> bool:
    """A subclass with its own dispatch keeps its values in other tensors, which the search finds."""
    return issubclass(type(thing), torch.Tensor) and not _torch.has_python_dispatch(thing)


def _read(tensor: object, name: str) -> Any:
    """Past any property of a subclass's."""
    return getattr(torch.Tensor, name).__get__(tensor)


def _place_of(tensor: object) -> _Place | None:
    if not _is_tensor(tensor) or not _read(tensor, "is_cuda"):
        return None
    try:
        offset = _read(tensor, "storage_offset")() * _read(tensor, "element_size")()
        return _read(tensor, "get_device")(), _read(tensor, "data_ptr")() - offset
    except RuntimeError:  # it has no storage
        return None


class _Holders:
    def __init__(self, search: _heap.Search) -> None:
        self.paths = _paths.Paths(search)
        self.by_place: dict[_Place, tuple[Path, bool]] = {}
        self.nodes: set[Any] = set()
        # A backward pass frees what its nodes have saved, and does so without the interpreter lock.
        self.reads_graphs = all(frame.f_code.co_name != _torch.RUN_BACKWARD for frame in _heap.frames())

    def _add(self, tensor: object, holder: object, step: str = "", is_saved: bool = False) -> None:
        place = _place_of(tensor)
        if place is not None and place not in self.by_place:
            path = self.paths.of(holder)
            self.by_place[place] = path._replace(text=path.text + step), is_saved

    def _saved_for(self, tensor: object) -> Iterator[object]:
        # Asking a view for its node could make it a new one.
        base = _read(tensor, _torch.BASE)
        waiting = [_read(tensor if base is None else base, "grad_fn")]
        while waiting and len(self.nodes) < _MAX_NODES:
            if (node := waiting.pop()) is not None and node not in self.nodes:
                self.nodes.add(node)
                yield from _torch.saved_tensors(node)
                waiting += [following for following, _ in node.next_functions]

    def add_all(self, tensors: list[object]) -> None:
        for tensor in tensors:
            self._add(tensor, tensor)
        for tensor in filter(functools.partial(_read, name="requires_grad"), tensors):
            if _read(tensor, _torch.BASE) is None and _read(tensor, "is_leaf"):
                self._add(_read(tensor, "grad"), tensor, ".grad")
            for saved in self._saved_for(tensor) if self.reads_graphs else ():
                self._add(saved, tensor, is_saved=True)


def _search_for_holders(search: _heap.Search) -> _Holders:
    search.from_variables()
    count = len(search.found)
    alone = set(map(id, search.from_elsewhere(torch.Tensor)))
    holders = _Holders(search)
    holders.add_all(list(filter(_is_tensor, search.found[:count])))
    # Those that no Python object refers to are bases of views, gradients and the like, which other tensors hold.
    rest = [each for each in search.found[count:] if _is_tensor(each) and id(each) not in alone]
    for hold in Hold.NATIVE, Hold.GARBAGE:
        holders.add_all([each for each in rest if holders.paths.of(each).root.hold is hold])
    return holders


def _describe(holders: _Holders) -> list[Note]:
    notes: dict[tuple[int, Path, bool], Note] = {}
    for (device, address), (path, is_saved) in holders.by_place.items():
        if (device, path, is_saved) not in notes:
            texts = {"path": path.text, "function": path.root.function, "class": path.owner}
            note: Note = {key: _text(text) if text else None for key, text in texts.items()}
            known: Note = {"kind": path.root.hold.value, "saved": is_saved, "device": device, "storages": []}
            notes[device, path, is_saved] = note | known
        notes[device, path, is_saved]["storages"].append(address)
    return list(notes.values())


@_wrapping.shielded
def find() -> list[Note]:
    """Each holder with the storages that it is the nearest to. The collector must be paused."""
    search = _heap.Search()
    try:
        return _describe(_search_for_holders(search))
    finally:
        search.clear()
