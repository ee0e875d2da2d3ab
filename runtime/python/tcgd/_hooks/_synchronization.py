"""Following the program's changes of CUDA stream, its waits and its asynchronous collectives, for _streams.py."""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch

from tcgd import _native, _torch
from tcgd._base import _tensors, _wrapping
from tcgd._hooks import _script
from tcgd._model import _calls
from tcgd._torch import _compile
from tcgd._tracking import _streams
from tcgd._tracking._streams import Stream

#: The methods of a process group that write their first argument.
_COLLECTIVES = """broadcast allreduce allreduce_coalesced reduce allgather allgather_coalesced gather scatter
    reduce_scatter alltoall alltoall_base recv recv_anysource"""
_is_compiling = torch.compiler.is_dynamo_compiling
_current_stream = _wrapping.shielded(_streams.current)
#: The streams that have waited for the default stream since they were last the current one.
_after_default: set[Stream] = set()


def _wrap(owner: object, name: str, note: Callable[..., None]) -> None:
    """Call `note` after a method of PyTorch's, with its result and its arguments."""

    def make_wrapper(method: Callable[..., Any]) -> Callable[..., Any]:
        def run(self: object, /, *args: Any, **kwargs: Any) -> Any:
            result = method(self, *args, **kwargs)
            if not _is_compiling():
                _after(note, result, self, *args, **kwargs)
            return result

        # pybind11 goes by the caller's name to tell a call of the base method from one that a subclass overrides.
        run.__code__ = run.__code__.replace(co_name=name)
        return run

    if hasattr(owner, name):
        _wrapping.wrap(owner, name, make_wrapper)


@_wrapping.shielded
def _after(note: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    if _script.is_wanted():
        note(*args, **kwargs)
        _streams.observe_postponed()


def _named(stream: torch.cuda.Stream | None) -> Stream:
    return _streams.current() if stream is None else _streams.named(stream)


def _on_record(_: None, event: torch.cuda.Event, stream: torch.cuda.Stream | None = None) -> None:
    # PyTorch 2.10 leaves a weak reference to an event dangling, so no table can be keyed by one.
    vars(event)["_tcgd_recorded"] = _named(stream), _streams.now()


def _join_event(event: torch.cuda.Event, waiter: Stream | None) -> None:
    source, recorded = vars(event).get("_tcgd_recorded", (None, 0))
    _streams.join(lambda writer, time: writer == source and time < recorded, waiter)
    if waiter and source and not source.handle:
        _after_default.add(waiter)


def _on_wait(_: None, event: torch.cuda.Event, stream: torch.cuda.Stream | None = None) -> None:
    _join_event(event, _named(stream))


def _on_event_done(is_done: bool | None, event: torch.cuda.Event) -> None:
    if is_done is not False:
        _join_event(event, None)


def _on_stream_done(is_done: bool | None, stream: torch.cuda.Stream) -> None:
    if is_done is not False:
        source = _streams.named(stream)
        _streams.join(lambda writer, _: writer == source)


def _on_device_done(device: torch.device | str | int | None = None) -> None:
    index = torch.device(device).index if isinstance(device, str | torch.device) else device
    index = torch.cuda.current_device() if index is None else index
    _streams.join(lambda writer, _: isinstance(writer, Stream) and writer.device == index)


def _on_collective(work: object, _: object, *args: object, **kwargs: object) -> None:
    for tensor in _tensors.within(args[:1]) if work is not None else ():
        _streams.note_write(tensor, weakref.ref(work))


def _on_collective_done(_: bool, work: object, *args: object, **kwargs: object) -> None:
    _streams.join(lambda writer, _: not isinstance(writer, Stream) and writer() is work)


@_wrapping.shielded
def _on_switch(before: Stream) -> bool:
    """It gives whether the innermost module's own code is running on a stream that it has switched to."""
    stream, frames = _streams.current(), _calls.thread.frames
    (_streams.switched.add if stream.handle else _streams.switched.discard)(threading.get_ident())
    if stream != before:
        _after_default.discard(before)
    if frames and frames[-1].stream is None:
        frames[-1].stream = before[:2]
    _streams.observe_postponed()
    if not frames or not stream.handle or stream[:2] == frames[-1].stream:
        return False
    return not any(code.co_filename.startswith(_compile.GRAPH_CALLERS) for code, _ in _native.stack())


def _wrap_switch(switch: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        if _is_compiling() or not _script.is_wanted() or not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            return switch(*args, **kwargs)
        before = _current_stream()
        result = switch(*args, **kwargs)
        if before is not None and not _torch.in_backward():
            has_switched = _on_switch(before)
            if _calls.thread.frames:
                _script.follow_in_module(bool(has_switched))
        return result

    return run


def before_inputs(inputs: _tensors.Named) -> None:
    """On a stream that has not waited for the default stream, that one may be writing inputs with no known writer."""
    stream = _streams.current()
    for _, tensor in inputs if stream.handle and not stream.capture and stream not in _after_default else ():
        if tensor.get_device() == stream.device and not _streams.is_recorded(tensor):
            _streams.note_write(tensor, stream._replace(handle=0))


def before_outputs() -> None:
    """A module that returns without having waited for the default stream had no need to."""
    stream = _streams.current()
    if stream.handle and stream not in _after_default:
        _after_default.add(stream)
        _streams.join(lambda writer, _: writer == stream._replace(handle=0))
        _streams.observe_postponed()


def install() -> None:
    accelerator, c10d = getattr(torch, "accelerator", None), torch.distributed
    for owner, name in (
        (torch.cuda, "set_stream"),
        (accelerator, "set_stream"),
        (torch.cuda.Stream, "__enter__"),
        (torch.cuda.Stream, "__exit__"),
    ):
        if hasattr(owner, name):
            _wrapping.wrap(owner, name, _wrap_switch)
    _wrap(torch.cuda.Event, "record", _on_record)
    _wrap(torch.cuda.Event, "wait", _on_wait)
    for name in "synchronize", "query":
        _wrap(torch.cuda.Event, name, _on_event_done)
        _wrap(torch.cuda.Stream, name, _on_stream_done)
    _wrapping.wrap(torch.cuda, "synchronize", _wrapping.after(functools.partial(_after, _on_device_done)))
    for name in *_COLLECTIVES.split(), *_torch.FLAT_COLLECTIVES:
        _wrap(getattr(c10d, "ProcessGroup", None), name, _on_collective)
    _wrap(getattr(c10d, "Work", None), "wait", _on_collective_done)
