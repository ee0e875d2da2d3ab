"""Taking points of the CUDA allocator's state: at steps, marks, captures and stops. None waits for the device."""

import contextlib
import pickle
import time
import uuid
from collections.abc import Callable, Iterator

import torch

from tcgd import _native
from tcgd._memory import _heap, _history, _holders, _notes
from tcgd._memory._notes import Note
from tcgd._state import _job, _process

_has_cuda: Callable[[], bool] = torch.cuda.is_initialized
_KINDS = {
    getattr(_native, f"POINT_{kind.upper()}"): kind for kind in ("step", "mark", "capture", "exit", "stop", "query")
}
_STATES = {"active_allocated": _native.BLOCK_ALLOCATED, "inactive": _native.BLOCK_INACTIVE}
_STATES |= dict.fromkeys(("active_pending_free", "active_awaiting_free"), _native.BLOCK_AWAITING_FREE)

_run = uuid.uuid4().hex
#: How many points have been kept. Those at stops and for queries are not.
_count = 0
#: The bytes that were allocated at the last point at a step, and from how many steps to the next they have risen.
_allocated: int | None = None
_rises = 0


def after_fork() -> None:
    global _run, _count, _allocated, _rises
    _run, _count, _allocated, _rises = uuid.uuid4().hex, 0, None, 0


def is_visible() -> bool:
    return _has_cuda() and torch.cuda.get_allocator_backend() == "native"


def is_unsupported() -> bool:
    """Whether CUDA runs with an allocator that has no snapshots. That is reported as a failure."""
    if not _has_cuda() or is_visible():
        return False
    _native.fail(f"GPU memory cannot be seen with the {torch.cuda.get_allocator_backend()} allocator")
    return True


@contextlib.contextmanager
def _relaxed_capture_mode() -> Iterator[None]:
    """In any other mode, a call that CUDA counts as unsafe would spoil a capture, even one on another thread."""
    with contextlib.ExitStack() as stack:
        if _has_cuda() and not torch.version.hip:
            stack.callback(_native.capture_mode_restore, _native.capture_mode_relax())
        yield


def _samples(segments: list[Note], failure: Note | None) -> dict[int, tuple[int, int]]:
    """Asking about a device that the program has not used would give it a context."""
    samples = {}
    devices = {segment["device"] for segment in segments} | ({failure["device"]} if failure else set())
    with _relaxed_capture_mode():
        for device in devices:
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
    return failure | known | {"pool_id": next(pools, (0, 0)), "stack": _notes.frames(_native.stack())}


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


def _wants_holders(kind: int, segments: list[Note]) -> bool:
    """A search of the heap costs several full collections, so it is made only as memory grows, ever more rarely."""
    global _allocated, _rises
    if kind != _native.POINT_STEP:
        return _rises > 1 and kind in (_native.POINT_STOP, _native.POINT_QUERY, _native.POINT_EXIT)
    before, _allocated = _allocated, sum(segment["allocated_size"] for segment in segments)
    has_risen = before is not None and _allocated > before
    _rises += has_risen
    return has_risen and _rises > 2 and _rises.bit_count() == 1


def take(kind: int, label: str, failure: Note | None = None) -> bool:
    """`failure` is the request that is failing. It returns whether a rule has opened a hit."""
    global _count
    is_kept = kind not in (_native.POINT_STOP, _native.POINT_QUERY)
    if is_unsupported():
        return False
    with _process.stop_lock, _heap.collector_paused() as is_collector_on:
        marker = f"tcgd:{_run}:{_count + 1}" if is_kept else ""
        snapshot, statuses = _history.snapshot(marker) if is_visible() else ({"segments": []}, [])
        segments, samples = snapshot["segments"], _samples(snapshot["segments"], failure)
        notes = {"run": _run, "after": _count, "kept": is_kept, "label": label, "kind": _KINDS[kind]}
        notes |= {"step": _native.current_step(), "time": time.time(), "history": statuses}
        notes |= {"world_size": torch.distributed.get_world_size() if _job.is_initialized() else None}
        notes |= {"devices": [[device, *sample] for device, sample in sorted(samples.items())]}
        notes |= {"graphs": (graphs := _notes.graphs(segments)), "tensors": _notes.tensors()}
        if _wants_holders(kind, segments) or failure is not None:
            notes |= {"holders": _holders.find() or [], "collector_enabled": is_collector_on}
        if failure is not None:
            notes["oom"] = _describe_failure(failure, snapshot["device_traces"], graphs)
        for device, status in enumerate(statuses):
            if status == "disabled":
                snapshot["device_traces"][device].clear()
        _count += is_kept
        _native.memory_point(kind, pickle.dumps(snapshot | {"tcgd": notes}, 4))
    is_judged = is_kept and _native.memory_is_followed()
    return is_judged and _native.memory_judge(kind, label, *_table(segments, samples))
