"""Following loss scalers: when gradients may overflow, and whether the update was then skipped."""

from collections.abc import Callable
from typing import Any

import torch
from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer

from tcgd import _native, _torch
from tcgd._base import _tensors, _wrapping
from tcgd._hooks import _backward, _optimizers, _script
from tcgd._model import _calls
from tcgd._rules import _parameters
from tcgd._state import _process
from tcgd._stop import _debugger, _events
from tcgd._tracking import _captures

_is_compiling = torch.compiler.is_compiling
#: The identities of the scalers that have scaled a loss and not yet decided.
undecided: set[int] = set()


def install(kind: type[GradScaler] = GradScaler) -> None:
    """Follow a class of scalers and its subclasses, which may have methods of their own, as FSDP's does."""
    for name, wrapper in (
        ("__init__", _wrapping.after(_on_construction)),
        ("scale", _wrapping.before(_before_scaling)),
        ("unscale_", _wrap_unscale),
        ("step", _wrap_step),
        ("update", _wrapping.before(_decide)),
    ):
        if not _wrapping.is_wrapped(kind, name):
            _wrapping.wrap(kind, name, wrapper)
    for subclass in kind.__subclasses__():
        install(subclass)


@_wrapping.shielded
def _on_construction(scaler: Any, /, *args: object, **kwargs: object) -> None:
    if not _is_compiling():
        install(type(scaler))


@_torch.never_compiled
def _before_scaling(scaler: Any, outputs: Any) -> None:
    if not _is_compiling() and scaler.is_enabled():
        _on_scale(scaler, outputs)


@_wrapping.shielded
def _on_scale(scaler: Any, outputs: Any) -> None:
    # A dormant runtime follows the scaler too, since a debugger may come before it has decided.
    undecided.add(id(scaler))
    if capture := _captures.current():
        capture.scalers.add(id(scaler))
    losses = _tensors.find(outputs, "", []) if _debugger.is_observed() else []
    for description in [_tensors.describe(loss) for _, loss in losses] or [_tensors.gap(_native.GAP_DTYPE)]:
        _events.follow(_native.scaler_open(description), description.plain)
    if losses and isinstance(outputs, torch.Tensor):
        _backward.note_unscaled_loss(outputs)


@_wrapping.shielded
def _ensure_open(scaler: Any) -> None:
    """The loss may have been scaled unseen, in a graph without probes."""
    if scaler.is_enabled() and not (id(scaler) in undecided and _native.scaler_is_open()):
        _on_scale(scaler, None)


def _wrap_unscale(unscale: Callable[..., Any]) -> Callable[..., Any]:
    unscale_unfollowed = _script.unfollowed(unscale)

    def run(self: Any, optimizer: Optimizer) -> Any:
        if _is_compiling():
            return unscale(self, optimizer)
        _ensure_open(self)
        return unscale_unfollowed(self, optimizer)

    return run


def _wrap_step(step: Callable[..., Any]) -> Callable[..., Any]:
    def run(self: Any, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        if _is_compiling():
            return step(self, optimizer, *args, **kwargs)
        _ensure_open(self)
        updates = _calls.thread.updates
        result = step(self, optimizer, *args, **kwargs)
        if _calls.thread.updates == updates and not _calls.thread.updating:
            _on_skip(optimizer)
        return result

    return run


@_wrapping.shielded
def _on_skip(optimizer: Optimizer) -> None:
    if isinstance(optimizer, Optimizer):
        if _debugger.is_observed():
            _parameters.observe_baseline(optimizer)
        _optimizers.after_update([optimizer], is_skipped=True)


@_wrapping.shielded
def _decide(scaler: Any, /, *args: object, **kwargs: object) -> None:
    if _is_compiling() or id(scaler) not in undecided:
        return
    undecided.remove(id(scaler))
    if capture := _captures.current():
        capture.scalers.discard(id(scaler))
    for state in _torch.scaler_states_of(scaler).values() if _process.wants else ():
        for flag in state["found_inf_per_device"].values():
            _events.follow(_native.scaler_flag(_tensors.describe(flag)), flag)
    if not undecided:
        _events.follow(_native.scaler_decide())
        _events.catch_up()
