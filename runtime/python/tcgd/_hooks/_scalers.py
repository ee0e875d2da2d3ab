"""Following loss scalers: when gradients may overflow, and whether the update was then skipped."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer

from tcgd import _native
from tcgd._base import _tensors, _wrapping
from tcgd._hooks import _gradients, _optimizers, _script
from tcgd._model import _calls
from tcgd._rules import _parameters
from tcgd._state import _process
from tcgd._stop import _journal
from tcgd._tracking import _captures

_is_compiling = torch.compiler.is_compiling
#: The identities of the scalers that have scaled a loss and not yet decided.
_open: set[int] = set()


def reopen(scalers: set[int]) -> None:
    """A graph is replayed in which these have scaled a loss."""
    _open.update(scalers)


def install(kind: type[GradScaler] = GradScaler) -> None:
    """Follow a class of scalers and its subclasses, which may have methods of their own, as FSDP's does."""
    for name, wrapper in (
        ("scale", _wrap_scale),
        ("unscale_", _wrap_unscale),
        ("step", _wrap_step),
        ("update", _wrap_update),
    ):
        if not _wrapping.is_wrapped(kind, name):
            _wrapping.wrap(kind, name, wrapper)
    if not _wrapping.is_wrapped(kind, "__init__"):
        _wrapping.wrap(kind, "__init__", _wrap_constructor)
    for subclass in kind.__subclasses__():
        install(subclass)


def _wrap_constructor(construct: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(construct)
    @_wrapping.never_compiled
    def run(self: Any, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        if not _is_compiling():
            _wrapping.shielded(install)(type(self))

    return run


def _wrap_scale(scale: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(scale)
    @_wrapping.never_compiled
    def run(self: Any, outputs: Any) -> Any:
        if not _is_compiling() and self.is_enabled():
            _on_scale(self, outputs)
        return scale(self, outputs)

    return run


@_wrapping.shielded
def _on_scale(scaler: Any, outputs: Any) -> None:
    # A dormant runtime follows the scaler too, since a debugger may come before it has decided.
    _open.add(id(scaler))
    if capture := _captures.current():
        capture.scalers.add(id(scaler))
    losses = _tensors.find(outputs, "", []) if _process.is_observed() else []
    for description in [_tensors.describe(loss) for _, loss in losses] or [_tensors.gap(_native.GAP_DTYPE)]:
        _journal.follow(_native.scaler_open(description), description.plain)
    if losses and isinstance(outputs, torch.Tensor):
        _gradients.note_unscaled_loss(outputs)


@_wrapping.shielded
def _ensure_open(scaler: Any) -> None:
    """The loss may have been scaled unseen, in a graph without probes."""
    if scaler.is_enabled() and not (id(scaler) in _open and _native.scaler_is_open()):
        _on_scale(scaler, None)


def _wrap_unscale(unscale: Callable[..., Any]) -> Callable[..., Any]:
    unscale_apart = _script.wrap_apart(unscale)

    @functools.wraps(unscale)
    @_wrapping.never_compiled
    def run(self: Any, optimizer: Optimizer) -> Any:
        if _is_compiling():
            return unscale(self, optimizer)
        _ensure_open(self)
        return unscale_apart(self, optimizer)

    return run


def _wrap_step(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    @_wrapping.never_compiled
    def run(self: Any, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        if _is_compiling():
            return step(self, optimizer, *args, **kwargs)
        _ensure_open(self)
        updates = _optimizers.thread.updates
        result = step(self, optimizer, *args, **kwargs)
        if _optimizers.thread.updates == updates and not _calls.thread.updating:
            _on_skip(optimizer)
        return result

    return run


@_wrapping.shielded
def _on_skip(optimizer: Optimizer) -> None:
    if isinstance(optimizer, Optimizer):
        if _process.is_observed():
            _parameters.observe_baseline(optimizer)
        _optimizers.after_update([optimizer])


def _wrap_update(update: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(update)
    @_wrapping.never_compiled
    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not _is_compiling():
            _decide(self)
        return update(self, *args, **kwargs)

    return run


@_wrapping.shielded
def _decide(scaler: Any) -> None:
    if id(scaler) not in _open:
        return
    _open.remove(id(scaler))
    if capture := _captures.current():
        capture.scalers.discard(id(scaler))
    for state in scaler._per_optimizer_states.values() if _process.wants else ():
        for flag in state["found_inf_per_device"].values():
            _journal.follow(_native.scaler_flag(_tensors.describe(flag)), flag)
    if not _open:
        _journal.follow(_native.scaler_decide())
