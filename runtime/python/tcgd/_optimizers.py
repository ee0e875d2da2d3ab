"""Following optimizers' updates, and the gradient clipping that comes before them."""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer

from tcgd import _guest, _native, _parameters, _process, _stops

_is_compiling = torch.compiler.is_compiling
_wrapped_steps: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()


class _Thread(threading.local):
    def __init__(self) -> None:
        #: The optimizer that is updating, then those that it has called. Only the first counts a step.
        self.updating: list[Optimizer] = []
        self.updates = 0


thread = _Thread()


def wrap_constructor(construct: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(construct)
    @_guest.never_compiled
    def run(self: Optimizer, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        if not _is_compiling():
            _register(self)

    return run


@_guest.shielded
def _register(optimizer: Optimizer) -> None:
    _parameters.trainer_of(optimizer)
    kind: Any = type(optimizer)
    if kind.step not in _wrapped_steps:
        kind.step = _wrap_step(kind.step)
        _wrapped_steps.add(kind.step)


def _wrap_step(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    @_guest.never_compiled
    def run(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        if _is_compiling():
            return step(self, *args, **kwargs)
        thread.updating.append(self)
        if len(thread.updating) > 1:
            return step(self, *args, **kwargs)
        try:
            _before_update(self, callable(args[0] if args else kwargs.get("closure")))
            result = step(self, *args, **kwargs)
            after_update(thread.updating)
            return result
        finally:
            thread.updating = []

    return run


@_guest.shielded
def _before_update(optimizer: Optimizer, has_closure: bool) -> None:
    if _guest.is_tracing() or not _process.is_observed():
        return
    _parameters.observe_baseline(optimizer)
    if not has_closure:  # which makes the gradients inside the update
        _parameters.observe_gradients(_parameters.parameters_of(optimizer))


@_guest.shielded
def after_update(optimizers: list[Optimizer]) -> None:
    """An update is over, or a loss scaler has skipped it."""
    if _guest.is_tracing():
        return
    trainer = _parameters.trainer_of(optimizers[0])
    thread.updates += 1
    try:
        if _process.is_observed():
            _parameters.observe_gradients(_parameters.parameters_of(optimizers[0]))
            _parameters.observe_update(optimizers, _native.optimizer_leads(trainer.number))
    finally:
        if _native.optimizer_done(trainer.number):
            _stops.stop()


def wrap_clipping(clip: Callable[..., Any]) -> Callable[..., Any]:
    """Clipping by the total norm spreads one bad gradient to all, so they are seen before it."""

    @functools.wraps(clip)
    @_guest.never_compiled
    def run(parameters: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_compiling():
            return clip(parameters, *args, **kwargs)
        if isinstance(parameters, torch.Tensor):
            _before_clipping([parameters])
        elif listed := list(parameters):
            _before_clipping(listed)
            parameters = listed
        return clip(parameters, *args, **kwargs)

    return run


@_guest.shielded
def _before_clipping(parameters: list[torch.Tensor]) -> None:
    if not _guest.is_tracing() and _process.is_observed():
        _parameters.observe_gradients(parameters)
