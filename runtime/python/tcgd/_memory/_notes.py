"""What PyTorch's snapshot does not say: which tensors are in its blocks, and which graphs own its pools."""

import weakref
from typing import Any

import torch

from tcgd._base import _tensors
from tcgd._model import _calls, _registry
from tcgd._source import _stacks
from tcgd._source._lines import text as _text
from tcgd._tracking import _captures

Note = dict[str, Any]

#: How many graphs that are gone are remembered, in case their pools are not.
_MAX_GONE = 1024
#: By number.
_graphs: dict[int, tuple["weakref.ref[Any]", Note]] = {}


def frames(stack: _stacks.Stack) -> list[Note]:
    """The program's own frames, as a snapshot spells them."""
    described = _stacks.describe(stack)
    own = [frame for frame in described if not frame["library"]] or described
    return [{"filename": frame["file"], "line": frame["line"], "name": frame["function"]} for frame in own]


def note_graph(graph: Any, capture: _captures.Capture, pool: object) -> None:
    """`pool` is what the capture was given."""
    shared = capture.pool or (pool if isinstance(pool, tuple) else None)
    note = {"number": capture.number, "device": capture.device, "pool_id": shared, "stack": frames(capture.stack)}
    _graphs[capture.number] = weakref.ref(graph), note
    if capture.number % _MAX_GONE == 0:
        for number in [number for number in _graphs if _state_of(number) == "gone"][:-_MAX_GONE]:
            del _graphs[number]


def _state_of(number: int) -> str:
    graph = _graphs[number][0]() if number in _graphs else None
    capture = _captures.of(graph) if graph is not None else None
    return "gone" if capture is None or capture.number != number else "live" if capture.ended else "capturing"


def graphs(segments: list[Note]) -> list[Note]:
    for graph, capture in _captures.live():
        if capture.number not in _graphs:
            note_graph(graph, capture, None)
    notes: list[Note] = [note | {"state": _state_of(number)} for number, (_, note) in list(_graphs.items())]
    # PyTorch tells a graph's pool only once its capture has ended. Until then it is the newest, if that has no owner.
    taken = max((note["pool_id"][0] for note in notes if note["pool_id"]), default=0)
    for note in notes:
        if note["state"] == "capturing" and not note["pool_id"]:
            own = (segment["segment_pool_id"][0] for segment in segments if segment["device"] == note["device"])
            note["pool_id"] = (max(taken + 1, *own, 0), 0)
    pools = {segment["segment_pool_id"] for segment in segments}
    return [note for note in notes if note["state"] != "gone" or note["pool_id"] in pools]


def _tensor_note(name: str, tensor: torch.Tensor) -> Note | None:
    plain = _tensors.describe(tensor).plain if tensor.is_cuda and not tensor.is_conj() and not tensor.is_neg() else None
    if plain is None or not plain.numel():
        return None
    # A storage's Python object would keep autograd from adding to a gradient in place.
    storage = plain.data_ptr() - int(plain.storage_offset()) * plain.element_size()
    form = {"dtype": str(plain.dtype).removeprefix("torch."), "shape": list(plain.shape)}
    return {"name": _text(name), "device": plain.get_device(), "storage": storage, **form}


def tensors() -> list[Note]:
    inputs = [(frame.call.site.name(role), tensor) for frame in _calls.thread.frames for role, tensor in frame.inputs]
    notes = [note for name, tensor in (*_registry.named_tensors(), *inputs) if (note := _tensor_note(name, tensor))]
    members = {note["storage"] for note in notes if not note["name"].partition(":")[2].startswith("in")}
    for _, capture in _captures.live():
        for region in capture.regions if capture.ended else ():
            if region.address not in members and not region.is_gone():
                names = [f"graph{capture.number}:{'out' if region.in_pool else 'in'}", region.name]
                where = {"device": capture.device, "storage": region.address}
                notes += [{"name": _text(name), **where} for name in names if name]
    return notes
