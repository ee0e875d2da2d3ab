"""The Python side of the C hooks on autograd nodes: hits, tensors that are not ordinary, and sums."""

import types

import torch

from tcgd import _native, _torch
from tcgd._base import _scratch, _tensors, _wrapping
from tcgd._model._calls import Call
from tcgd._source import _origins
from tcgd._state import _process
from tcgd._stop import _debugger, _events, _stops
from tcgd._tracking import _autograd


def _reshaped(call: Call, gradient: torch.Tensor, shape: torch.Size | None) -> torch.Tensor:
    if shape is not None and call.emit is not None:
        return gradient.reshape(shape)
    if shape is None or _tensors.describe(gradient).plain is not gradient:
        return gradient
    with torch.no_grad(), _torch.no_dispatch_modes():
        return gradient.reshape(shape) if gradient.is_cpu or gradient.is_contiguous() else _scratch.NO_ROOM


def _on_base(call: Call, probe: int, number: int, gradient: torch.Tensor, shape: torch.Size | None) -> None:
    """An output was a view, and the probe on its own node has not run. This is its base's gradient."""
    if _autograd.was_overwritten(_autograd.current_node(), number):
        _on_output(None, call, probe, number, None if shape is None else _reshaped(call, gradient, shape), 0)


def _on_output(
    outcome: int | None, call: Call, probe: int, number: int, gradient: torch.Tensor | None, flags: int
) -> None:
    if call.emit is not None:
        if gradient is not None:
            call.emit(probe, gradient)
    elif _events.is_hit(outcome, call, probe, _native.BACKWARD, gradient, flags, _events.NO_NOTES):
        slot = _autograd.current_node(), number
        try:
            _native.candidates(_autograd.producers_of_grad_out(*slot))
        finally:
            _stops.stop(call, gradient, keys=[_origins.key_of_slot(slot)])


def _add_term(
    call: Call, total: torch.Tensor | None, gradient: torch.Tensor, shape: torch.Size | None, terms: int
) -> torch.Tensor:
    """A grad_in probe sees the sum of what one call sends back to one of its inputs."""
    gradient = _reshaped(call, gradient, shape)
    if call.emit is None and terms > 1:
        return _tensors.add(total, gradient)
    return gradient if total is None else torch.add(total, gradient)


def _on_input(
    outcome: int | None, call: Call, probe: int, total: torch.Tensor, keys: list[int] | None, first_node: int
) -> None:
    if call.emit is not None:
        call.emit(probe, total)
    elif _events.is_hit(outcome, call, probe, _native.BACKWARD, total, 0, _events.Notes(keys=keys or ())):
        try:
            _native.candidates(_autograd.producers_of_grad_in(call.site.number, first_node))
        finally:
            _stops.stop(call, total, keys=keys or ())


# Autograd calls the C hooks directly, so each handler that it can reach is shielded.
HANDLERS = types.SimpleNamespace(
    process=vars(_process),
    thread=_autograd.thread,
    key_of_slot=_origins.key_of_slot,
    writes_through_view=_autograd.writes_through_view,
    is_observed=_wrapping.shielded(_debugger.is_observed),
    use_state=_wrapping.shielded(_autograd.use_state),
    on_base=_wrapping.shielded(_on_base),
    on_output=_wrapping.shielded(_on_output),
    add_term=_wrapping.shielded(_add_term),
    on_input=_wrapping.shielded(_on_input),
)
