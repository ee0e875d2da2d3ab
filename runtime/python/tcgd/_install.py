"""Putting the hooks into PyTorch, and taking injected ones out again."""

import atexit
import os
import sys

import torch

from tcgd import _native
from tcgd._base import _wrapping
from tcgd._compiler import _dynamo
from tcgd._hooks import _cuda_graphs, _determinism, _gradients, _modules, _optimizers, _scalers, _script
from tcgd._model import _owners, _sites
from tcgd._rules import _hazards, _memory, _ops, _replicas
from tcgd._source import _lines
from tcgd._startup import _start
from tcgd._state import _job, _process, _profile
from tcgd._stop import _journal, _stops

_installed = False


def install(injected: bool) -> None:
    global _installed
    if _installed:
        return
    _installed = True
    _process.uninstall = _uninstall if injected else None
    # The program may be running in another thread, and must not be probed by half of the hooks.
    _process.stay_out()
    if not injected:
        _make_repeatable()
    _wrapping.wrap(torch.autograd, "_engine_run_backward", _gradients.wrap_backward)
    _wrapping.wrap(torch.optim.Optimizer, "__init__", _optimizers.wrap_constructor)
    _wrapping.wrap(torch.optim.Optimizer, "__setstate__", _optimizers.wrap_constructor)
    _wrapping.wrap(torch.nn.utils.clip_grad, "clip_grad_norm_", _optimizers.wrap_clipping)
    _wrapping.wrap(torch.nn.utils, "clip_grad_norm_", lambda _: torch.nn.utils.clip_grad.clip_grad_norm_)
    if hasattr(torch.nn.utils, "clip_grads_with_norm_"):
        _wrapping.wrap(torch.nn.utils, "clip_grads_with_norm_", _optimizers.wrap_clipping)
    _wrapping.wrap(torch.optim.Optimizer, "zero_grad", _optimizers.wrap_clearing)
    _wrapping.wrap(torch.nn.Module, "zero_grad", _optimizers.wrap_clearing)
    _scalers.install()
    _owners.install(is_late=injected or os.environ.keys().isdisjoint(["TCGD_DEBUGGER", "TCGD_DORMANT"]))
    _script.install()
    for name, wrapper in (
        ("capture_begin", _cuda_graphs.wrap_begin),
        ("capture_end", _cuda_graphs.wrap_end),
        ("replay", _cuda_graphs.wrap_replay),
        ("reset", _cuda_graphs.wrap_reset),
    ):
        _wrapping.wrap(torch.cuda.CUDAGraph, name, wrapper)
    _memory.install()
    _lines.install()
    _wrapping.wrap(torch.cuda.graphs, "make_graphed_callables", _cuda_graphs.wrap_graphing)
    _wrapping.wrap(torch.cuda, "make_graphed_callables", lambda _: torch.cuda.graphs.make_graphed_callables)
    if _job.c10d:
        _wrapping.wrap(_job.c10d, "destroy_process_group", _replicas.wrap_destroy)
        _wrapping.wrap(torch.distributed, "destroy_process_group", lambda _: _job.c10d.destroy_process_group)
    if not injected and os.environ.get("TCGD_HOLD", "").isdecimal():
        _job.hold(int(os.environ["TCGD_HOLD"]))
    # If torch._dynamo is imported after this, it takes the wrapper for PyTorch's own and traces past it.
    _wrapping.wrap(torch.nn.Module, "_call_impl", _modules.wrap_call)
    _start.after_import("torch._dynamo", _install_in_compiler)
    _optimizers.register_existing(injected)
    _process.forget()
    if injected:
        _process.has_board()
    else:
        _script.begin()


def _install_in_compiler() -> None:
    if _installed:
        _dynamo.install()


def _uninstall() -> None:
    global _installed
    _wrapping.unwrap_all()
    _memory.uninstall()
    _owners.uninstall()
    _script.uninstall()
    _ops.leave_script()
    _installed = False
    _start.withdraw()


def _make_repeatable() -> None:
    if "TCGD_SEED" in os.environ:
        seed = int(os.environ["TCGD_SEED"]) + int(os.environ.get("RANK", "0"))
        torch.manual_seed(seed)
        if "numpy" in sys.modules:
            sys.modules["numpy"].random.seed(seed % 2**32)
    if "TCGD_DETERMINISTIC" in os.environ:
        _determinism.install()


def _after_fork() -> None:
    _process.forget()
    _profile.forget()
    _sites.reset_lock()
    _stops.reset_lock()
    _journal.forget()
    _memory.after_fork()
    _job.forget()
    _script.after_fork()


@_wrapping.shielded
def _finish() -> None:
    _profile.finish_early()
    _ops.leave_script()
    _script.finish()
    _optimizers.guard_gradients()
    _journal.finish()
    _replicas.finish()
    _hazards.finish()
    _memory.finish()
    if _native.finish():
        _stops.stop()


os.register_at_fork(after_in_child=_after_fork)
atexit.register(_finish)
