"""Which tensors another CUDA stream or a collective is still writing, and the observations that wait for those.

tcgd makes no stream wait for another: that could hide the program's own race, or deadlock on a collective whose peer
comes later. It follows the program's own waits, and reads a tensor at the first point that they order after its writer.
Writes on the default stream are not recorded, so a program with one stream pays nothing.
"""

import functools
import itertools
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from tcgd import _native, _torch
from tcgd._base import _tensors
from tcgd._tracking import _captures

_MAX_SPANS, _MAX_POSTPONED = 16, 1024


class Stream(NamedTuple):
    device: int
    handle: int  # 0 for the default stream
    capture: int  # the number of the capture that takes its work, or 0


Writer = Stream | weakref.ref[Any]  # or a collective's Work
#: The writer, then each stream that has waited for it; and from when on their work comes after the write.
_Order = dict[Writer, int]


class _Postponed(NamedTuple):
    tensor: "weakref.ref[torch.Tensor]"
    version: int | None
    capture: int
    observe: Callable[[torch.Tensor | None], None]


#: By the id of the storage, the writes to spans of its addresses that the default stream has not waited for.
writes: dict[int, tuple["weakref.ref[torch.UntypedStorage]", dict[range, _Order]]] = {}
#: The threads whose current stream is not the default one.
switched: set[int] = set()
postponed: dict[int, _Postponed] = {}
now = itertools.count().__next__


def _capture() -> int:
    return _native.capturing() if _captures.open_count else 0


def named(stream: Any) -> Stream:
    if not isinstance(stream, torch.cuda.Stream):
        names = "stream_id", "device_index", "device_type"
        stream = torch.cuda.Stream(**{name: getattr(stream, name) for name in names})  # type: ignore[no-untyped-call]
    return Stream(stream.device_index, stream.cuda_stream, _capture())


def current(device: int | None = None) -> Stream:
    device = torch.cuda.current_device() if device is None else device
    return Stream(device, _torch.current_stream(device), _capture())


def _storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """Autograd orders backward's streams itself, and a storage's Python object would change how it sums gradients."""
    return tensor.untyped_storage() if _native.is_ordinary(tensor) and not _torch.in_backward() else None


def _span_of(tensor: torch.Tensor) -> range:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size())


def note_write(tensor: torch.Tensor, writer: Writer) -> None:
    if (storage := _storage_of(tensor)) is None:
        return
    key = id(storage)
    if key not in writes:
        writes[key] = weakref.ref(storage, functools.partial(writes.pop, key)), {}
    spans = writes[key][1]
    spans[_span_of(tensor)] = {writer: now()}
    if len(spans) > _MAX_SPANS:
        del spans[next(iter(spans))]


def note_results(results: Iterable[torch.Tensor], inputs: Iterable[torch.Tensor]) -> None:
    """The current stream has made these, but for views of the inputs and what has another writer."""
    viewed = [_storage_of(tensor) for tensor in inputs]
    for tensor in results:
        storage = _storage_of(tensor) if tensor.is_cuda else None
        is_new = storage is not None and not any(storage is other for other in viewed)
        if is_new and (stream := current(tensor.get_device())).handle and not is_pending(tensor):
            note_write(tensor, stream)


def is_recorded(tensor: torch.Tensor) -> bool:
    return id(_storage_of(tensor)) in writes


def join(has_finished: Callable[[Writer, int], bool], waiter: Stream | None = None) -> None:
    """A stream, or else the host, has waited for the writers' work up to the times that the function accepts."""
    for key, (_, spans) in list(writes.items()):
        for span, order in list(spans.items()):
            if any(itertools.starmap(has_finished, list(order.items()))):
                if waiter and waiter.handle:
                    order.setdefault(waiter, now())
                else:
                    spans.pop(span, None)
        if not spans:
            writes.pop(key, None)


def _is_idle(writer: Writer) -> bool:
    """Some waits cannot be seen, such as those of item(), of backward and of C++ code."""
    if not isinstance(writer, Stream):
        return (work := writer()) is None or (not _captures.open_count and work.is_completed())
    # The program cannot wait across the edge of a capture, and a query would spoil one.
    if writer.capture != _capture():
        return True
    if _captures.open_count or torch.cuda.is_current_stream_capturing():
        return False
    device, handle, _ = writer
    stream = torch.cuda.ExternalStream(handle, device) if handle else torch.cuda.default_stream(device)  # type: ignore[no-untyped-call]
    return super(torch.cuda.Stream, stream).query()


def is_pending(tensor: torch.Tensor) -> bool:
    """Whether a read on the current stream could run before a write that the program has already launched."""
    key = id(_storage_of(tensor))
    if (entry := writes.get(key)) is None:
        return False
    own, reader = _span_of(tensor), current(tensor.get_device()) if tensor.is_cuda else None
    for span, order in list(entry[1].items()):
        if span.start < own.stop and own.start < span.stop and reader not in order:
            if not _is_idle(next(iter(order))):
                return True
            entry[1].pop(span, None)
    if not entry[1]:
        writes.pop(key, None)
    return False


def postpone(tensor: torch.Tensor, observe: Callable[[torch.Tensor | None], None]) -> None:
    """`observe` is called once: with the tensor when it can be read, or with None if it never can."""
    postponed[now()] = _Postponed(weakref.ref(tensor), _tensors.version_of(tensor), _capture(), observe)
    if len(postponed) > _MAX_POSTPONED:
        postponed.pop(next(iter(postponed))).observe(None)


def observe_postponed(is_last_chance: bool = False) -> None:
    for key, entry in list(postponed.items()) if not _torch.in_backward() else ():
        tensor = entry.tensor()
        if tensor is not None and _tensors.version_of(tensor) != entry.version:
            tensor = None
        if entry.capture != _capture():
            continue
        if tensor is not None and is_pending(tensor):
            if not is_last_chance:
                continue
            tensor = None
        # Another thread may have been here first.
        if postponed.pop(key, None):
            if tensor is not None and tensor.is_cuda and not _captures.open_count:
                # The program may never use it on this stream, and so not keep its memory from reuse meanwhile.
                tensor.record_stream(torch.cuda.current_stream(tensor.device))
            entry.observe(tensor)


def forget() -> None:
    for table in writes, switched, postponed:
        table.clear()
