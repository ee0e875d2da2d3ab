"""Whether this process is observed, and what it tells the debugger about itself."""

import json
import os
import platform
import sys
import threading

import torch

from tcgd import _native, _torch
from tcgd._startup import _marker
from tcgd._state import _job, _profile

#: What the debugger needs, as of the last refresh(); 0 while the runtime is dormant.
wants = 0
#: Whether a profile is under way or waits for a step, as of the last refresh().
profiling = False
#: tcgd was injected into a running program, and takes its hooks out again when the debugger has gone.
is_injected = False
#: None until the board is first needed.
has_board: bool | None = None
#: Other threads can run while a stop is being put together, and their stops must wait for this one.
stop_lock = threading.RLock()


def open_board() -> None:
    """DataLoader workers get none."""
    global has_board
    in_worker = torch.utils.data.get_worker_info() is not None
    environment = json.dumps(_environment())
    if not in_worker:
        _job.announce(first=True)
    has_board = not in_worker and _native.start(*_identity(), environment, is_injected)
    if has_board:
        _native.await_debugger(_marker.fd)


def refresh() -> None:
    """Read what the debugger needs, and start or stop the profiler for it."""
    global wants, profiling
    wants = _native.poll() if has_board else 0
    if profiling := bool(wants & _native.WANT_PROFILE):
        _profile.follow(_identity()[0])
        wants = _native.poll() & ~_native.WANT_PROFILE


def disable() -> None:
    """Open no board, until forget()."""
    global has_board, wants
    has_board, wants = False, 0


def is_dormant() -> bool:
    """As `not _debugger.is_observed()`, but false if the board is yet to be opened."""
    return not wants and has_board is not None


def forget() -> None:
    """Decide afresh whether to open a board, as a forked child must."""
    global has_board, wants, stop_lock
    has_board, wants, stop_lock = None, 0, threading.RLock()


def _identity() -> tuple[int, int]:
    """The rank, and a number that tells apart processes that have none."""
    if _job.is_initialized():
        return torch.distributed.get_rank(), 0
    rank = os.environ.get("RANK", "")
    multiprocessing = sys.modules.get("multiprocessing")
    workers = multiprocessing.current_process()._identity if multiprocessing else ()
    return (int(rank), 0) if rank.isdecimal() else (0, workers[-1] if workers else 0)


def _environment() -> dict[str, object]:
    """Settings that change a run's numbers."""
    return {
        "seed": str(torch.initial_seed()),
        "has_drawn": _has_drawn(),
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "threads": torch.get_num_threads(),
        "cpu": torch.backends.cpu.get_cpu_capability(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "matmul_tf32": _precision(torch.backends.cuda.matmul),
        "cudnn_tf32": _precision(torch.backends.cudnn),
    }


def _has_drawn() -> bool:
    """Whether any random number has been drawn since the seed was set."""
    on_devices = torch.cuda.is_initialized() and not torch.cuda.is_current_stream_capturing()  # type: ignore[no-untyped-call]
    if on_devices and any(generator.get_offset() for generator in torch.cuda.default_generators):
        return True
    with _torch.no_dispatch_modes(), _torch.no_function_modes():
        fresh = torch.Generator("cpu").manual_seed(torch.initial_seed())
        # An operator's first call holds a lock without the interpreter's. A child that is forked then hangs at its own.
        return bool(fresh.get_state().tolist() != torch.default_generator.get_state().tolist())


def _precision(backend: object) -> object:
    try:
        return backend.allow_tf32  # type: ignore[attr-defined]
    except RuntimeError:  # the program has used the newer fp32_precision settings, which forbid reading the old
        return getattr(backend, "fp32_precision", None) == "tf32"
