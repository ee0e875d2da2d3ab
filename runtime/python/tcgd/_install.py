"""Putting the hooks into a PyTorch that has just been imported."""

import atexit
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from tcgd import _gradients, _guest, _modules, _native, _optimizers, _process, _scalers, _sites, _stops


def _wrap(owner: object, name: str, wrapper: Callable[[Any], Any]) -> None:
    setattr(owner, name, wrapper(getattr(owner, name)))


def install() -> None:
    _make_repeatable()
    # This comes before torch._dynamo is imported, which then takes the wrapper for PyTorch's own and traces past it.
    _wrap(torch.nn.Module, "_call_impl", _modules.wrap_call)
    _wrap(torch.autograd, "_engine_run_backward", _gradients.wrap_backward)
    _wrap(torch.optim.Optimizer, "__init__", _optimizers.wrap_constructor)
    _wrap(torch.optim.Optimizer, "__setstate__", _optimizers.wrap_constructor)
    _wrap(torch.nn.utils.clip_grad, "clip_grad_norm_", _optimizers.wrap_clipping)
    torch.nn.utils.clip_grad_norm_ = torch.nn.utils.clip_grad.clip_grad_norm_
    _wrap(torch.amp.GradScaler, "scale", _scalers.wrap_scale)
    _wrap(torch.amp.GradScaler, "step", _scalers.wrap_step)
    _wrap(torch.amp.GradScaler, "update", _scalers.wrap_update)
    os.register_at_fork(after_in_child=_after_fork)
    atexit.register(_finish)


def _make_repeatable() -> None:
    if "TCGD_SEED" in os.environ:
        seed = int(os.environ["TCGD_SEED"]) + int(os.environ.get("RANK", "0"))
        torch.manual_seed(seed)
        if "numpy" in sys.modules:
            sys.modules["numpy"].random.seed(seed % 2**32)
    if "TCGD_DETERMINISTIC" in os.environ:
        torch.use_deterministic_algorithms(True, warn_only=True)
        # PyTorch would fill new tensors with NaN in this mode, which a probe would then report.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        torch.backends.cudnn.benchmark = False


def _after_fork() -> None:
    _process.forget()
    _sites.reset_lock()


@_guest.shielded
def _finish() -> None:
    if _native.finish():
        _stops.stop()
