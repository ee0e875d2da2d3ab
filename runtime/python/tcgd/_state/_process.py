"""Whether this process is observed, and what it tells the debugger about itself."""

import json
import os
import platform
import sys
from collections.abc import Callable

import torch

from tcgd import _native
from tcgd._startup import _start
from tcgd._state import _job, _profile

#: What the debugger needs, as of the last poll(); 0 while the runtime is dormant.
wants = 0
#: Whether a profile is under way or waits for a step, as of the last poll().
profiling = False
#: Set if tcgd was injected into a running program: it takes the hooks out again.
uninstall: Callable[[], None] | None = None
#: Takes the points of the allocator's state that are due.
attend: Callable[[], None] = lambda: None  # noqa: E731
_has_board: bool | None = None


def has_board() -> bool:
    """Open the board at the first call. DataLoader workers are left alone."""
    global _has_board
    if _has_board is None:
        in_worker = torch.utils.data.get_worker_info() is not None
        environment = json.dumps(_environment())
        if not in_worker:
            _job.announce(first=True)
        _has_board = not in_worker and _native.start(*_identity(), environment, uninstall is not None)
        if _has_board:
            _native.await_debugger(_start.sign())
        poll()
    return bool(_has_board)


def poll() -> int:
    """Follow the debugger as it comes, goes or changes its rules. Call it only where observing may begin."""
    global wants, profiling, _has_board
    wanted, wants = wants, _native.poll() if has_board() else 0
    if profiling := bool(wants & _native.WANT_PROFILE):
        _profile.follow(_identity()[0])
        wants = _native.poll() & ~_native.WANT_PROFILE
    if (wanted | wants) & _native.WANT_MEMORY:
        attend()
    if wants:
        _job.announce()
    if not wants and not profiling and uninstall is not None and _native.retire():
        _has_board = False
        uninstall()
    return wants


def after_count() -> None:
    """A step may have been counted since the last poll()."""
    if wants & _native.WANT_MEMORY:
        attend()


def is_observed() -> bool:
    return has_board() and wants != 0


def stay_out() -> None:
    """Open no board, until forget()."""
    global _has_board, wants
    _has_board, wants = False, 0


def is_dormant() -> bool:
    """As `not is_observed()`, but it leaves opening the board to that."""
    return not wants and _has_board is not None


def forget() -> None:
    """A forked child decides afresh."""
    global _has_board, wants
    _has_board, wants = None, 0


def _identity() -> tuple[int, int]:
    """The rank, and a number that tells apart processes that have none."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), 0
    rank = os.environ.get("RANK", "")
    multiprocessing = sys.modules.get("multiprocessing")
    workers = multiprocessing.current_process()._identity if multiprocessing else ()
    return (int(rank), 0) if rank.isdecimal() else (0, workers[-1] if workers else 0)


def _environment() -> dict[str, object]:
    """Settings that change a run's numbers."""
    return {
        "seed": str(torch.initial_seed()),
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "threads": torch.get_num_threads(),
        "cpu": torch.backends.cpu.get_cpu_capability(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "matmul_tf32": _precision(torch.backends.cuda.matmul),
        "cudnn_tf32": _precision(torch.backends.cudnn),
    }


def _precision(backend: object) -> object:
    try:
        return backend.allow_tf32  # type: ignore[attr-defined]
    except RuntimeError:  # the program has used the newer fp32_precision settings, which forbid reading the old
        return getattr(backend, "fp32_precision", None) == "tf32"
