"""Reading a tensor again, where another CUDA stream may have been writing it in a way that tcgd cannot see.

A replay, compiled code, backward and a custom kernel do not say what they write. So a call's tensor that is probed
while another stream is busy is held in the queue. If the program then waits for that stream, the tensor is read again,
and that reading takes the place of the first. If the program shows that it has no need to wait, the first one stands:
it hands the tensor to a layer, overwrites it, or returns from the calls that have it.
"""

import functools
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

from tcgd import _native, _torch
from tcgd._base import _tensors
from tcgd._model import _calls
from tcgd._tracking import _captures, _streams
from tcgd._tracking._streams import Stream

_MAX_EXPOSED = 256


@dataclass(slots=True, eq=False)
class _Reading:
    tensor: "weakref.ref[torch.Tensor]"
    storage: int
    version: int | None
    stream: Stream
    writers: set[Stream]  # those that were busy, and that `stream` has yet to wait for
    #: Observes it anew, if the first reading has been judged.
    observe: Callable[[torch.Tensor], None]
    began: int  # its call or update
    thread: int
    lasts: bool = False  # beyond the calls that have it
    was_handed_over: bool = False  # one of the writers was given work during its call

    def unchanged(self) -> torch.Tensor | None:
        tensor = self.tensor()
        return tensor if tensor is not None and _tensors.version_of(tensor) == self.version else None


#: By the numbers of their events.
held: dict[int, _Reading] = {}
#: Results whose call has recorded an event, from which another stream may overwrite them before their probes run.
_exposed: dict[int, _Reading] = {}


def note(number: int, tensor: torch.Tensor, observe: Callable[[torch.Tensor], None]) -> None:
    """A probe has been launched, or captured. Compiled code reuses its buffers, and autograd orders backward itself."""
    thread = _calls.thread
    frame = thread.frames[-1] if thread.frames else None
    if not (frame.start if frame else thread.updating) or _torch.in_backward():
        return
    if not _native.is_ordinary(tensor) or not tensor.is_cuda:
        return
    stream = _streams.current(tensor.get_device())
    writers = _streams.busy_beside(stream)
    is_exposed = frame is not None and not stream.capture and _streams.recorded.get(stream, -1) > frame.began
    if not writers and not is_exposed:
        return
    facts = weakref.ref(tensor), _torch.storage_key(tensor), _tensors.version_of(tensor), stream, writers, observe
    reading = _Reading(*facts, frame.began if frame else thread.update_began, threading.get_ident())
    if writers:
        held[number] = reading
        _native.hold(number)
    if is_exposed:
        _exposed[number] = reading
        if len(_exposed) > _MAX_EXPOSED:
            _exposed.pop(next(iter(_exposed)), None)


def _release(number: int, is_confirmed: bool = True) -> None:
    if held.pop(number, None):
        _native.release(number, is_confirmed)


def _reread(number: int, reading: _Reading, stream: Stream) -> bool:
    """It gives False, and releases the event, if the tensor's values are gone."""
    tensor = reading.unchanged()
    if tensor is None:
        _release(number, not reading.was_handed_over or reading.tensor() is not None)
        return False
    if reading.was_handed_over and not stream.capture:
        _streams.keep_for(tensor, stream)
    is_replaced = _native.reread(number, _tensors.describe(tensor)._replace(stream=stream.handle))
    if not is_replaced and stream == _streams.current(stream.device):
        reading.observe(tensor)
    return True


def _reachable() -> list[tuple[int, _Reading]]:
    """Nothing is launched across the edge of a capture."""
    capture = _streams.capture_now()
    if _torch.in_backward() or (_captures.open_count and not capture):
        return []
    return [(number, reading) for number, reading in list(held.items()) if reading.stream.capture == capture]


def after_wait(source: Stream | None, waiter: Stream | None) -> None:
    """A stream, or else the host, has waited for some of a stream's work, or for a whole device."""
    for number, reading in _reachable():
        if waiter not in (None, reading.stream):
            # A side stream's work is being joined, and the waiter may go on to write its results.
            if source == reading.stream and source.handle and waiter in reading.writers and not reading.was_handed_over:
                _release(number)
            continue
        left = {writer for writer in reading.writers if _streams.is_unordered(writer, reading.stream)}
        if (source in left or left != reading.writers) and _reread(number, reading, reading.stream):
            reading.writers = left
            if not left:
                _release(number)


def before_overwriting(written: torch.Tensor) -> None:
    """The current stream may write it, so it may read it too."""
    if not (held or _exposed) or not _native.is_ordinary(written) or not written.is_cuda:
        return
    storage, stream = _torch.storage_key(written), _streams.current(written.get_device())
    for number, reading in (_exposed | dict(_reachable())).items():
        if reading.storage != storage or reading.stream.capture != stream.capture:
            continue
        tensor, is_held = reading.unchanged(), number in held
        if tensor is None or not _streams.overlaps(written, tensor):
            continue
        _exposed.pop(number, None)
        if stream == reading.stream:
            if is_held and reading.was_handed_over:
                _reread(number, reading, stream)
        elif not _streams.covers(written, tensor):
            # Its own stream may still be making the rest.
            held.pop(number, None)
            _native.release(number, False)
        elif is_held:
            _reread(number, reading, stream)
        else:
            _native.reread(number, _tensors.describe(tensor))
        _release(number)


def _storages(tensors: _tensors.Named) -> set[int]:
    return {_torch.storage_key(tensor) for _, tensor in tensors if _native.is_ordinary(tensor)}


def _hand_over(reading: _Reading, began: int) -> bool:
    if reading.began == began and any(_streams.was_active_after(writer, began) for writer in reading.writers):
        reading.lasts = reading.was_handed_over = True
    return reading.began >= began and reading.was_handed_over


def _own() -> Iterable[tuple[int, _Reading]]:
    thread = threading.get_ident()
    return [(number, reading) for number, reading in list(held.items()) if reading.thread == thread]


def end_call(frame: _calls.Frame, module: torch.nn.Module | None, outputs: _tensors.Named, outermost: bool) -> None:
    given, returned = _storages(frame.inputs), _storages(outputs)
    is_layer = module is not None and not _torch.children_of(module)
    used = set() if not is_layer else given if vars(module).get("inplace") else given - returned
    for number, reading in _own():
        is_at_edge = reading.storage in given or reading.storage in returned
        if is_at_edge and _hand_over(reading, frame.began):
            continue
        if reading.storage in used and (not reading.lasts or reading.version is None):
            _release(number)
        elif reading.lasts or reading.began < frame.began:
            continue
        elif outermost and reading.storage in returned:
            reading.lasts = True
        elif outermost or not is_at_edge:
            _release(number)


def begin_update() -> None:
    before_unseen_writes()
    _calls.thread.update_began = _streams.now()


def end_update() -> None:
    for _, reading in _own():
        _hand_over(reading, _calls.thread.update_began)
    before_unseen_writes()


def before_unseen_writes() -> None:
    """A replay or an update on the current stream writes tensors without counting their versions."""
    for number, reading in _own():
        if not reading.was_handed_over and reading.stream == _streams.current(reading.stream.device):
            _release(number)


def end_capture() -> None:
    for number, reading in _reachable():
        _release(number, not reading.was_handed_over)


def poll() -> None:
    """Settle what has outlasted its calls, if its writers have finished. Some waits cannot be seen."""
    thread, is_idle = _calls.thread, functools.cache(_streams.is_idle)
    for number, reading in _reachable():
        if reading.thread != threading.get_ident():
            continue
        if not reading.lasts and not (thread.frames or thread.updating):  # its call has raised an exception
            _release(number)
        elif reading.lasts and (reading.unchanged() is None or all(map(is_idle, reading.writers))):
            _reread(number, reading, reading.stream)
            _release(number)


def settle(patience: int) -> None:
    """The answers are needed, so the host waits for the writers. Without patience, it reads only on idle streams."""
    deadline = time.monotonic() + patience
    for number, reading in _reachable() if not _captures.open_count else ():
        streams = reading.writers if patience else reading.writers | {reading.stream}
        if _streams.await_idle(streams, deadline):
            _reread(number, reading, reading.stream)
            _release(number)
        elif patience:
            _release(number, False)


def forget() -> None:
    held.clear()
    _exposed.clear()
