"""Which tensors another CUDA stream or a collective is still writing, and the observations that wait for those.

tcgd makes no stream wait for another: that could hide the program's own race, or deadlock on a collective whose peer
comes later. It follows the program's own waits, and reads a tensor at the first point that they order after its writer.
Writes on the default stream are not recorded, so a program with one stream pays nothing.
_rereads.py covers the writes that are not known.
"""

import contextlib
import functools
import itertools
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from tcgd import _native, _torch
from tcgd._base import _tensors
from tcgd._tracking import _captures

_MAX_SPANS, _MAX_POSTPONED = 16, 1024
_SPINS, _POLL_SECONDS = 2000, 0.0001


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
_current_by_thread: dict[int, Stream] = {}
#: The streams that may have been given work, of which the default stream or the host has yet to wait for the last.
active: dict[Stream, _Order] = {}
#: When each stream last recorded an event.
recorded: dict[Stream, int] = {}
#: The streams, other than the default one, whose later allocations may reuse a storage's memory.
homes: "weakref.WeakKeyDictionary[torch.UntypedStorage, int]" = weakref.WeakKeyDictionary()
postponed: dict[int, _Postponed] = {}
#: The threads that are beginning or ending a capture, which _captures.open_count may not count.
at_capture_edge: set[int] = set()
now = itertools.count().__next__


def capture_now() -> int:
    return _native.capturing() if _captures.open_count else 0


@contextlib.contextmanager
def capture_edge() -> Iterator[None]:
    at_capture_edge.add(threading.get_ident())
    try:
        yield
    finally:
        at_capture_edge.discard(threading.get_ident())


def named(stream: Any) -> Stream:
    if not isinstance(stream, torch.cuda.Stream):
        names = "stream_id", "device_index", "device_type"
        stream = torch.cuda.Stream(**{name: getattr(stream, name) for name in names})  # type: ignore[no-untyped-call]
    return Stream(stream.device_index, stream.cuda_stream, capture_now())


def current(device: int | None = None) -> Stream:
    device = torch.cuda.current_device() if device is None else device
    return Stream(device, _torch.current_stream(device), capture_now())


def _storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """Autograd orders backward's streams itself, and a storage's Python object would change how it sums gradients."""
    return tensor.untyped_storage() if _native.is_ordinary(tensor) and not _torch.in_backward() else None


def _span_of(tensor: torch.Tensor) -> range:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size())


def overlaps(one: torch.Tensor, other: torch.Tensor) -> bool:
    return _span_of(one).start < _span_of(other).stop and _span_of(other).start < _span_of(one).stop


def covers(whole: torch.Tensor, part: torch.Tensor) -> bool:
    return _span_of(whole).start <= _span_of(part).start and _span_of(part).stop <= _span_of(whole).stop


def note_activity(stream: Stream) -> None:
    active[stream] = {stream: now()}


def note_switch(before: Stream, stream: Stream) -> None:
    thread = threading.get_ident()
    (switched.add if stream.handle else switched.discard)(thread)
    if stream != before:
        note_activity(before)
    if stream.handle:
        _current_by_thread[thread] = stream
    else:
        _current_by_thread.pop(thread, None)
        active.pop(stream, None)


def is_unordered(writer: Stream, reader: Stream) -> bool:
    """Whether it may have work that the reader has not waited for. Another thread may give it some at any time."""
    is_current = writer in _current_by_thread.values()
    return writer != reader and (is_current or reader not in active.get(writer, [reader]))


def was_active_after(stream: Stream, moment: int) -> bool:
    return active.get(stream, {}).get(stream, -1) > moment


def busy_beside(reader: Stream) -> set[Stream]:
    """The streams whose work may run before or after what the reader is given now."""
    busy = set()
    for stream in [*active, *_current_by_thread.values()]:
        if stream.device == reader.device and is_unordered(stream, reader):
            if not is_idle(stream):
                busy.add(stream)
            else:
                active.pop(stream, None)
    return busy


def keep_for(tensor: torch.Tensor, stream: Stream) -> None:
    """The program may never use it on the probe's stream, and so not keep its memory from reuse meanwhile."""
    tensor.record_stream(_object_of(stream))


def keep_inputs(inputs: _tensors.Named, is_outermost: bool) -> None:
    for _, tensor in inputs if not _captures.open_count else ():
        storage = _storage_of(tensor) if tensor.is_cuda else None
        home = None if storage is None else homes.get(storage, 0 if is_outermost else None)
        if home is not None and home != (stream := current(tensor.get_device())).handle:
            keep_for(tensor, stream)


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


def note_results(results: Iterable[torch.Tensor], inputs: Iterable[torch.Tensor], are_new: bool = False) -> None:
    """The current stream has made these, but for views of the inputs and what has another writer."""
    viewed = [_storage_of(tensor) for tensor in inputs]
    for tensor in results:
        storage = _storage_of(tensor) if tensor.is_cuda else None
        if storage is None or any(storage is other for other in viewed):
            continue
        if (stream := current(tensor.get_device())).handle and not is_pending(tensor):
            note_write(tensor, stream)
            if are_new and not stream.capture:
                homes[storage] = stream.handle


def join(has_finished: Callable[[Writer, int], bool], waiter: Stream | None = None) -> None:
    """A stream, or else the host, has waited for the writers' work up to the times that the function accepts."""
    for key, (_, spans) in list(writes.items()):
        _join(spans, has_finished, waiter)
        if not spans:
            writes.pop(key, None)
    _join(active, has_finished, waiter)


def _join(orders: dict[Any, _Order], has_finished: Callable[[Writer, int], bool], waiter: Stream | None) -> None:
    for key, order in list(orders.items()):
        if any(itertools.starmap(has_finished, list(order.items()))):
            if waiter and waiter.handle:
                order.setdefault(waiter, now())
            else:
                orders.pop(key, None)


def _object_of(stream: Stream) -> torch.cuda.Stream:
    device, handle, _ = stream
    if handle == _torch.current_stream(device):
        return torch.cuda.current_stream(device)
    return torch.cuda.ExternalStream(handle, device) if handle else torch.cuda.default_stream(device)  # type: ignore[no-untyped-call]


def is_idle(writer: Writer) -> bool:
    """Some waits cannot be seen, such as those of item(), of backward and of C++ code."""
    if not isinstance(writer, Stream):
        return (work := writer()) is None or (not _captures.open_count and work.is_completed())
    # The program cannot wait across the edge of a capture, and a query would spoil one.
    if writer.capture != capture_now():
        return True
    if _captures.open_count or at_capture_edge or torch.cuda.is_current_stream_capturing():
        return False
    return super(torch.cuda.Stream, _object_of(writer)).query()


def await_idle(writers: Iterable[Writer], deadline: float) -> bool:
    """Unlike a wait in CUDA, this ends at the deadline, which is by time.monotonic()."""
    for writer in writers:
        for turn in itertools.count():
            if is_idle(writer):
                break
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_SECONDS * (turn > _SPINS))
    return True


def await_writers(patience: int) -> None:
    """At the exit, where no wait of the program's is to come."""
    deadline = time.monotonic() + patience
    for _, spans in list(writes.values()) if postponed else ():
        await_idle([next(iter(order)) for order in list(spans.values())], deadline)


def may_be_pending(tensor: torch.Tensor) -> bool:
    """As is_pending(), without asking the driver which streams have finished."""
    return bool(writes) and id(_storage_of(tensor)) in writes


def is_pending(tensor: torch.Tensor) -> bool:
    """Whether a read on the current stream could run before a write that the program has already launched."""
    key = id(_storage_of(tensor))
    if (entry := writes.get(key)) is None:
        return False
    own, reader = _span_of(tensor), current(tensor.get_device()) if tensor.is_cuda else None
    for span, order in list(entry[1].items()):
        if span.start < own.stop and own.start < span.stop and reader not in order:
            if not is_idle(next(iter(order))):
                return True
            entry[1].pop(span, None)
    if not entry[1]:
        writes.pop(key, None)
    return False


def postpone(tensor: torch.Tensor, observe: Callable[[torch.Tensor | None], None]) -> None:
    """`observe` is called once: with the tensor when it can be read, or with None if it never can."""
    postponed[now()] = _Postponed(weakref.ref(tensor), _tensors.version_of(tensor), capture_now(), observe)
    if len(postponed) > _MAX_POSTPONED:
        postponed.pop(next(iter(postponed))).observe(None)


def observe_postponed(is_last_chance: bool = False) -> None:
    for key, entry in list(postponed.items()) if not _torch.in_backward() else ():
        tensor = entry.tensor()
        if tensor is not None and _tensors.version_of(tensor) != entry.version:
            tensor = None
        if entry.capture != capture_now():
            continue
        if tensor is not None and is_pending(tensor):
            if not is_last_chance:
                continue
            tensor = None
        # Another thread may have been here first.
        if postponed.pop(key, None):
            if tensor is not None and tensor.is_cuda and not _captures.open_count:
                keep_for(tensor, current(tensor.get_device()))
            entry.observe(tensor)


def forget() -> None:
    for table in writes, switched, _current_by_thread, active, recorded, homes, postponed:
        table.clear()
