"""Following the program's changes of CUDA stream, its waits and its asynchronous collectives, for _streams.py."""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch

from tcgd import _native, _torch
from tcgd._base import _tensors, _wrapping
from tcgd._hooks import _script
from tcgd._model import _calls
from tcgd._torch import _compile
from tcgd._tracking import _arrivals, _rereads, _streams
from tcgd._tracking._streams import Stream

#: The methods of a process group that write their first argument.
_COLLECTIVES = """broadcast allreduce allreduce_coalesced reduce allgather allgather_coalesced gather scatter
    reduce_scatter alltoall alltoall_base recv recv_anysource"""
_is_compiling = torch.compiler.is_dynamo_compiling
_current_stream = _wrapping.shielded(_streams.current)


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
    if _calls.thread.is_apart:
        return
    if _script.is_wanted():
        note(*args, **kwargs)
        _streams.observe_postponed()


def _named(stream: torch.cuda.Stream | None) -> Stream:
    return _streams.current() if stream is None else _streams.named(stream)


def _on_record(_: None, event: torch.cuda.Event, stream: torch.cuda.Stream | None = None) -> None:
    # PyTorch 2.10 leaves a weak reference to an event dangling, so no table can be keyed by one.
    source, moment = vars(event)["_tcgd_recorded"] = _named(stream), _streams.now()
    if _calls.thread.frames and not source.capture:
        _streams.recorded[source] = moment


def _join_event(event: torch.cuda.Event, waiter: Stream | None) -> None:
    source, recorded = vars(event).get("_tcgd_recorded", (None, 0))
    _streams.join(lambda writer, time: writer == source and time < recorded, waiter)
    if source:
        _rereads.after_wait(source, waiter)
    # A custom kernel can be given a stream that is not the current one.
    if waiter and waiter != _streams.current(waiter.device):
        _streams.note_activity(waiter)


def _on_wait(_: None, event: torch.cuda.Event, stream: torch.cuda.Stream | None = None) -> None:
    _join_event(event, _named(stream))


def _on_event_done(is_done: bool | None, event: torch.cuda.Event) -> None:
    if is_done is not False:
        _join_event(event, None)


def _on_stream_done(is_done: bool | None, stream: torch.cuda.Stream) -> None:
    if is_done is not False:
        source = _streams.named(stream)
        _streams.join(lambda writer, _: writer == source)
        _rereads.after_wait(source, None)


def _on_device_done(device: torch.device | str | int | None = None) -> None:
    index = torch.device(device).index if isinstance(device, str | torch.device) else device
    index = torch.cuda.current_device() if index is None else index
    _streams.join(lambda writer, _: isinstance(writer, Stream) and writer.device == index)
    _rereads.after_wait(None, None)


def _on_collective(work: object, _: object, *args: object, **kwargs: object) -> None:
    for tensor in _tensors.within(args[:1]) if work is not None else ():
        _streams.note_write(tensor, weakref.ref(work))


def _on_collective_done(_: bool, work: object, *args: object, **kwargs: object) -> None:
    _streams.join(lambda writer, _: not isinstance(writer, Stream) and writer() is work)


@_wrapping.shielded
def _on_switch(before: Stream) -> bool:
    """It gives whether the innermost module's own code is running on a stream that it has switched to."""
    stream, frames = _streams.current(), _calls.thread.frames
    _streams.note_switch(before, stream)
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


def _install_in_collectives() -> None:
    kind = vars(sys.modules[_torch.FUNCTIONAL_COLLECTIVES])["AsyncCollectiveTensor"]
    for name in "trigger_wait", "wait":
        _wrap(kind, name, _on_arrival)


def _on_arrival(_: object, result: Any) -> None:
    if not _torch.is_tracing() and _native.is_ordinary(result.elem):
        _arrivals.on_arrival(result.elem)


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
    _wrapping.on_import(_torch.FUNCTIONAL_COLLECTIVES, _install_in_collectives)
