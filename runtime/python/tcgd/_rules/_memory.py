"""Taking points of the CUDA allocator's state: at steps, marks, captures and stops. None waits for the device."""

import contextlib
import functools
import os
import pickle
import time
import uuid
from collections.abc import Callable
from typing import Any

import torch

from tcgd import _native
from tcgd._base import _wrapping
from tcgd._rules import _memory_history, _memory_notes
from tcgd._rules._memory_notes import Note
from tcgd._source import _stacks
from tcgd._state import _process
from tcgd._stop import _evidence, _stops
from tcgd._tracking import _captures

_C: Any = torch._C
_has_cuda: Callable[[], bool] = torch.cuda.is_initialized
_KINDS = {
    getattr(_native, f"POINT_{kind.upper()}"): kind for kind in ("step", "mark", "capture", "exit", "stop", "query")
}
_HISTORIES = {"state": _native.HISTORY_STATE, "full": _native.HISTORY_FULL}
_STATES = {"active_allocated": _native.BLOCK_ALLOCATED, "inactive": _native.BLOCK_INACTIVE}
_STATES |= dict.fromkeys(("active_pending_free", "active_awaiting_free"), _native.BLOCK_AWAITING_FREE)

_run = uuid.uuid4().hex
#: How many points have been kept. Those at stops and for queries are not.
_count = 0
_is_attending = False
_has_observer = False
_is_installed = False
#: The request that is failing, during the stop at it.
_failure: Note | None = None


def install() -> None:
    global _is_installed
    _is_installed = True
    _process.attend = _attend
    _stops.before_commit = _at_stop
    _wrapping.wrap(torch.cuda.CUDAGraph, "capture_begin", _wrap_begin)
    _wrapping.wrap(torch.cuda.CUDAGraph, "capture_end", _wrap_end)
    _wrapping.wrap(torch.cuda.memory, "_record_memory_history", _memory_history.wrap_record)
    torch.cuda._lazy_call(_on_cuda)  # type: ignore[no-untyped-call]


def uninstall() -> None:
    """PyTorch cannot be told to drop the observer, so that stays and does nothing."""
    global _is_installed
    _is_installed = False
    if _has_cuda():
        _memory_history.follow(_native.HISTORY_OFF)


def after_fork() -> None:
    global _run, _count, _is_attending
    _run, _count, _is_attending = uuid.uuid4().hex, 0, False


def _is_asked_for() -> bool:
    return os.environ.get("TCGD_MEMORY_HISTORY", "") in _HISTORIES


@_wrapping.shielded
def _on_cuda() -> None:
    """The board is opened later, once the rank is known; so the launcher says in advance which history it wants."""
    global _has_observer
    if not _is_installed or torch.cuda.get_allocator_backend() != "native":
        return
    if not _has_observer:
        _has_observer = True
        _C._cuda_attach_out_of_memory_observer(_on_failure)
    asked = _HISTORIES.get(os.environ.get("TCGD_MEMORY_HISTORY", ""), _native.HISTORY_OFF)
    _memory_history.follow(_native.memory_history() if _process.wants else asked)


def _can_look() -> bool:
    return _has_observer and _has_cuda()


def _is_unsupported() -> bool:
    """If so, that is reported."""
    if _has_observer or not _has_cuda():
        return False
    _native.fail(f"GPU memory cannot be seen with the {torch.cuda.get_allocator_backend()} allocator")
    return True


def _samples(segments: list[Note]) -> dict[int, tuple[int, int]]:
    """Asking about a device that the program has not used would give it a context."""
    samples = {}
    for device in {segment["device"] for segment in segments} | ({_failure["device"]} if _failure else set()):
        with contextlib.suppress(RuntimeError):
            samples[device] = torch.cuda.mem_get_info(device)
    return samples


def _describe_failure(failure: Note, traces: list[list[Note]], graphs: list[Note]) -> Note:
    """The observer is told only the size of the segment. The history's last entry has that of the request."""
    device = failure["device"]
    last = traces[device][-1] if traces[device] else {}
    capturing = torch.cuda.is_current_stream_capturing()
    pools = (graph["pool_id"] for graph in graphs if capturing and graph["state"] == "capturing")
    stream = torch.cuda.current_stream(device).cuda_stream
    known = {"size": last["size"], "stream": last["stream"]} if last.get("action") == "oom" else {"stream": stream}
    return failure | known | {"pool_id": next(pools, (0, 0)), "stack": _memory_notes.frames(_stacks.stack())}


def _table(segments: list[Note], samples: dict[int, tuple[int, int]]) -> tuple[list[int], int]:
    """As tcgd_hook_memory_judge() takes it."""
    table: list[int] = []
    devices = sorted({segment["device"] for segment in segments})
    for device in devices:
        own = [segment for segment in segments if segment["device"] == device]
        table.extend((device, *samples.get(device, (-1, -1)), len(own)))
        for segment in own:
            table.extend((segment["total_size"], segment["allocated_size"], segment["active_size"]))
            table.extend((segment["is_expandable"], any(segment["segment_pool_id"]), len(segment["blocks"])))
            for block in segment["blocks"]:
                table.extend((block["size"], block["requested_size"], _STATES.get(block["state"], _native.BLOCK_OTHER)))
    return table, len(devices)


def take(kind: int, label: str) -> None:
    global _count
    is_kept = kind not in (_native.POINT_STOP, _native.POINT_QUERY)
    if _is_unsupported():
        return
    with _stops.lock:
        marker = f"tcgd:{_run}:{_count + 1}" if is_kept else ""
        snapshot, statuses = _memory_history.snapshot(marker) if _can_look() else ({"segments": []}, [])
        segments, samples = snapshot["segments"], _samples(snapshot["segments"])
        notes = {"run": _run, "after": _count, "kept": is_kept, "label": label, "kind": _KINDS[kind]}
        notes |= {"step": _native.current_step(), "time": time.time(), "history": statuses}
        notes |= {"world_size": torch.distributed.get_world_size() if _is_distributed() else None}
        notes |= {"devices": [[device, *sample] for device, sample in sorted(samples.items())]}
        notes |= {"graphs": (graphs := _memory_notes.graphs(segments)), "tensors": _memory_notes.tensors()}
        if _failure is not None:
            notes["oom"] = _describe_failure(_failure, snapshot["device_traces"], graphs)
        for device, status in enumerate(statuses):
            if status == "disabled":
                snapshot["device_traces"][device].clear()
        _count += is_kept
        _native.memory_point(kind, pickle.dumps(snapshot | {"tcgd": notes}, 4))
    is_judged = is_kept and _native.memory_is_followed()
    if is_judged and _native.memory_judge(kind, label, *_table(segments, samples)):
        _stop()


def _is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _stop() -> None:
    context: dict[str, object] = {}
    try:
        _evidence.describe(context, None, None, _stacks.stack())
    finally:
        _stops.commit(context)


@_wrapping.shielded
def _at_stop() -> None:
    if _can_look():
        take(_native.POINT_STOP, "stop")


@_wrapping.shielded
def _attend() -> None:
    """Follow the debugger's history, and take the points that are due."""
    global _is_attending
    if _is_attending or _is_unsupported():
        return
    _is_attending = True
    try:
        if _can_look():
            _memory_history.follow(_native.memory_history())
        while due := _native.memory_due():
            take(*due)
    finally:
        _is_attending = False


@_wrapping.shielded
def _on_failure(device: int, segment: int, limit: int, free: int) -> None:
    """PyTorch calls this before it raises OutOfMemoryError, and without its allocator's lock."""
    global _failure
    if not _is_installed or not _process.has_board() or not _process.poll():
        return
    with _stops.lock:
        if _native.memory_oom(device):
            _failure = {"device": device, "segment": segment, "limit": limit, "free": free}
            try:
                _stop()
            finally:
                _failure = None


@_wrapping.shielded
def _at_capture(graph: Any, moment: str, pool: object = None) -> None:
    capture = _captures.of(graph)
    if capture is not None and moment != "middle":
        _memory_notes.note_graph(graph, capture, pool)
    if capture is not None and _native.memory_is_followed():
        take(_native.POINT_CAPTURE, f"graph {capture.number} {moment}")


def _wrap_begin(begin: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(begin)
    @_wrapping.never_compiled
    def run(self: Any, *args: Any, **kwargs: Any) -> None:
        begin(self, *args, **kwargs)
        _at_capture(self, "start", args[0] if args else kwargs.get("pool"))

    return run


def _wrap_end(end: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(end)
    @_wrapping.never_compiled
    def run(self: Any, *args: Any, **kwargs: Any) -> None:
        _at_capture(self, "middle")
        end(self, *args, **kwargs)
        _at_capture(self, "end")

    return run


@_wrapping.shielded
def finish() -> None:
    """A program that never calls a module opens its board here, if the debugger asks about its memory."""
    is_wanted = _process.wants & _native.WANT_MEMORY or _is_asked_for()
    if is_wanted and _has_cuda() and _process.has_board() and _process.poll() & _native.WANT_MEMORY:
        take(_native.POINT_EXIT, "exit")
