"""Whether this process is observed, and what it tells the debugger about itself."""

import json
import os
import platform
import sys

import torch

from tcgd import _native

_observed: bool | None = None


def is_observed() -> bool:
    """Open the board at the first call. DataLoader workers are left alone."""
    global _observed
    if _observed is None:
        in_worker = torch.utils.data.get_worker_info() is not None
        _observed = not in_worker and _native.start(*_identity(), json.dumps(_environment()).encode())
    return bool(_observed)


def forget() -> None:
    """A forked child decides afresh."""
    global _observed
    _observed = None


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
