"""`profile`: running torch.profiler over the steps that the debugger asks for."""

import json
import os
import threading
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch.profiler import ProfilerAction, ProfilerActivity, profile, record_function

from tcgd import _native, _torch
from tcgd._base import _wrapping
from tcgd._state import _job


@dataclass
class _Recording:
    profiler: Any
    path: str
    #: A profiler must be stopped by the thread that started it.
    thread: int
    span: Any = None


_recording: _Recording | None = None


@_wrapping.shielded
def follow(rank: int) -> None:
    """Do what the runtime says is due. Call it where a step may have begun."""
    if _recording is not None and _recording.thread != threading.get_ident():
        return
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():  # type: ignore[no-untyped-call]
        return
    action, path = _native.profile()
    if action == _native.PROFILER_BEGIN:
        _begin(path, rank)
    elif action == _native.PROFILER_END:
        finish()
    if _recording is not None and action != _native.PROFILER_STAY:
        _end_span(_recording)
        _recording.span = record_function(f"ProfilerStep#{_native.current_step()}")
        _recording.span.__enter__()


def _program_is_profiling() -> bool:
    """Whether the program's own profiler is running or warming up. A process can have only one."""
    return _torch.is_profiler_enabled() or any(
        getattr(item, "current_action", None) == ProfilerAction.WARMUP for item in _wrapping.instances_of(profile)
    )


def _begin(path: str, rank: int) -> None:
    global _recording
    if _program_is_profiling():
        _native.profiled("the program's own profiler is running")
        return
    if not _wrapping.is_wrapped(torch.autograd.profiler.profile, "__init__"):
        _wrapping.wrap(torch.autograd.profiler.profile, "__init__", _wrapping.before(_on_program_profiler))
    activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * torch.cuda.is_initialized()]  # type: ignore[no-untyped-call]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            profiler: Any = profile(activities=activities)
            profiler.start()
        _recording = _Recording(profiler, path, threading.get_ident())
        if not _job.is_initialized():
            profiler.add_metadata_json("distributedInfo", json.dumps({"rank": rank}))
    except Exception as error:
        finish(f"torch.profiler did not start: {error!r}")


@_torch.never_compiled
def _on_program_profiler(_: object, enabled: bool = True, *args: object, **kwargs: object) -> None:
    """The program is making a profiler of its own."""
    if enabled:
        finish_early()


def _end_span(recording: _Recording) -> None:
    if recording.span is not None:
        recording.span.__exit__(None, None, None)


def finish(problem: str = "") -> None:
    global _recording
    recording, _recording = _recording, None
    try:
        if recording is not None:
            _end_span(recording)
            recording.profiler.stop()
            # The profiler only logs a failure to write.
            os.close(os.open(recording.path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666))
            recording.profiler.export_chrome_trace(recording.path)
    except Exception as error:
        problem = repr(error)
    finally:
        _native.profiled(problem)


@_wrapping.shielded
def finish_early() -> None:
    """Write the steps so far."""
    if _recording is not None and _recording.thread == threading.get_ident():
        finish()


def forget() -> None:
    """A forked child leaves the trace to its parent."""
    global _recording
    _recording = None
