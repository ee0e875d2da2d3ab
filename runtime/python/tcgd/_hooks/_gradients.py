"""Probing grad_out and grad_in with hooks on autograd nodes, and the loss where backward starts."""

import bisect
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tcgd import _native
from tcgd._base import _bridge, _scratch, _tensors, _wrapping
from tcgd._hooks import _script, _views
from tcgd._model import _calls, _sites
from tcgd._model._calls import Call, Frame
from tcgd._rules import _ops, _parameters
from tcgd._source import _origins, _stacks
from tcgd._state import _process
from tcgd._stop import _evidence, _journal, _stops
from tcgd._tracking import _autograd, _captures, _provenance

Gradients = Sequence[torch.Tensor | None]

_C: Any = torch._C
_next_sequence: Callable[[], int] = _C._autograd._get_sequence_nr
#: What may be done to a loss after it has been scaled.
_ABOVE_FACTOR = frozenset(["DivBackward0", "ToCopyBackward0", "MeanBackward0", "SumBackward0"])


class _Thread(threading.local):
    def __init__(self) -> None:
        self.unscaled_loss: torch.Tensor | None = None
        self.is_dry_run = False
        self.factor_hook: Any = None


_thread = _Thread()


def begin(frame: Frame) -> None:
    """Note where the inputs come from, before the module can overwrite them."""
    if _C._functorch.peek_interpreter_stack() is not None:
        return
    if torch.is_grad_enabled():
        frame.with_grad, before = True, _next_sequence()
        leaf_inputs = _autograd.thread.state.leaf_inputs
        if frame.call.caller == _native.SITE_SCRIPT:
            leaf_inputs.clear()
        frame.fed_by = _bridge.sources(frame.inputs, frame.sources, leaf_inputs)
        if _next_sequence() != before and frame.call.emit is None:
            _views.put_off_inputs(frame, before)
    frame.first_node = _next_sequence()


def end(frame: Frame, outputs: _tensors.Named, caller: Frame | None) -> None:
    """Hook the part of the graph that the call has built."""
    call, state, first = frame.call, _autograd.thread.state, frame.first_node
    before = _next_sequence()
    if first < 0 or not (frame.with_grad or before > first):
        return
    nodes = _bridge.listen(call, state, _views.without_inputs(frame, outputs) if frame.stale else outputs, first)
    # Only now: a view whose base has been written to gets a new node when it is asked for one.
    end = _next_sequence()
    if call.emit is None:
        if end != before:
            _views.put_off_outputs(frame, outputs, nodes, before)
        if frame.stale:
            _views.find_inputs(frame, nodes)
        state.spans.append((first, end, call.site.number, frame.fed_by))
    if caller is not None:
        caller.bounds += first, end
    # Before the hooks on its inputs, so that a stop there finds the operations already traced.
    if frame.ops is not None:
        _ops.hook_nodes(frame, nodes)
    if nodes:
        outer, owned = caller and caller.shortcuts, _parameters.owned_by(call.site)
        if leaves := _bridge.hook_inputs(call, state, nodes, first, end, frame.sources, frame.shortcuts, outer, owned):
            _hook_borrowed_parameters(frame, leaves)


def _hook_borrowed_parameters(frame: Frame, leaves: list[_calls.Edge]) -> None:
    """A parameter's gradient is a sum over its users, so a user that is not its owner is watched apart."""
    for node, slot, _, _, _, parameter in leaves:
        in_child = bisect.bisect(frame.bounds, node._sequence_nr()) % 2
        if not in_child and isinstance(parameter, torch.nn.Parameter):
            node.register_hook(functools.partial(_on_borrowed_gradient, id(parameter), frame.call.site.number, slot))


@_wrapping.shielded
def _on_borrowed_gradient(parameter: int, site: int, slot: int, gradients: Gradients, _: Gradients) -> None:
    gradient = gradients[slot]
    if gradient is not None and gradient.is_cuda:
        _parameters.borrowers.setdefault(parameter, {})[site] = None
    elif gradient is not None and _process.wants and _tensors.is_nonfinite(gradient):
        _parameters.spoiled_by.setdefault(parameter, site)


def _reshaped(call: Call, gradient: torch.Tensor, shape: torch.Size | None) -> torch.Tensor:
    if shape is not None and call.emit is not None:
        return gradient.reshape(shape)
    if shape is None or _tensors.describe(gradient)[1] is not gradient:
        return gradient
    with torch.no_grad(), _wrapping.unseen():
        return gradient.reshape(shape) if gradient.is_cpu or gradient.is_contiguous() else _scratch.NO_ROOM


def _stand_in(call: Call, probe: int, number: int, gradient: torch.Tensor, shape: torch.Size | None) -> None:
    """An output was a view, whose own hook has heard nothing. This is its base's gradient."""
    if _autograd.was_overwritten(_autograd.current_node(), number):
        _on_output(None, call, probe, number, None if shape is None else _reshaped(call, gradient, shape), 0)


def _on_output(
    outcome: int | None, call: Call, probe: int, number: int, gradient: torch.Tensor | None, flags: int
) -> None:
    if call.emit is not None:
        if gradient is not None:
            call.emit(probe, gradient)
    elif _journal.is_hit(outcome, call, probe, _native.BACKWARD, gradient, flags, _journal.NO_NOTES):
        slot = _autograd.current_node(), number
        try:
            _evidence.name_makers(_autograd.makers_of_gradient(*slot))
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
    elif _journal.is_hit(outcome, call, probe, _native.BACKWARD, total, 0, _journal.Notes(keys=keys or ())):
        try:
            _evidence.name_makers(_autograd.makers_of_share(call.site.number, first_node))
        finally:
            _stops.stop(call, total, keys=keys or ())


# Autograd calls the C hooks directly, so each way from them back to Python is shielded.
_bridge.meet(
    is_observed=_wrapping.shielded(_process.is_observed),
    serve=_wrapping.shielded(_autograd.serve),
    stand_in=_wrapping.shielded(_stand_in),
    on_output=_wrapping.shielded(_on_output),
    add_term=_wrapping.shielded(_add_term),
    on_input=_wrapping.shielded(_on_input),
)
_bridge.meet(
    process=vars(_process),
    thread=_autograd.thread,
    key_of_slot=_origins.key_of_slot,
    writes_through_view=_autograd.writes_through_view,
    next_sequence=_next_sequence,
)


def note_unscaled_loss(loss: torch.Tensor) -> None:
    """The next backward pass starts from a multiple of this, which is allowed to overflow."""
    with _wrapping.unseen():
        plain = _tensors.readable(loss) if loss.numel() == 1 else None
        _thread.unscaled_loss = None if plain is None else _scratch.copy(plain)


def _note_start(outputs: Sequence[Any], seeds: Sequence[Any], nodes: list[Any]) -> None:
    """A backward pass may be a warm-up on uninitialised memory, or have a loss scaler's factor on it."""
    if _provenance.marks and not _captures.open_count and not _calls.thread.frames:
        sides = ([tensor for _, tensor in _tensors.find(side, "", [])] for side in (outputs, seeds))
        _thread.is_dry_run = any(side and all(map(_provenance.is_uninitialised, side)) for side in sides)
        _native.dry_run(_thread.is_dry_run)
    if not _native.scaler_is_possible() or _calls.thread.frames:
        return
    node = nodes[0] if len(nodes) == 1 else None
    while node is not None and node.name() in _ABOVE_FACTOR and _autograd.LISTENERS not in node.metadata:
        node = node.next_functions[0][0]
    if node is not None and node.name().startswith("MulBackward") and _autograd.LISTENERS not in node.metadata:
        _thread.factor_hook = node.register_hook(_show_factor)
    else:
        _show_factor(seeds)


@_wrapping.shielded
def _show_factor(gradients: Gradients, _: object = None) -> None:
    factor = next((gradient for gradient in gradients if gradient is not None and gradient.numel() == 1), None)
    description = _tensors.gap(_native.GAP_DTYPE) if factor is None else _tensors.describe(factor)
    _journal.follow(_native.scaler_factor(description[0]), description[1])


@_wrapping.shielded
def _before_backward(outputs: Sequence[Any], seeds: Sequence[Any]) -> list[Any]:
    _autograd.thread.depth += 1
    if capture := _captures.current():
        for _, seed in _tensors.find(seeds, "", []):
            capture.note(seed)
    state = _autograd.thread.state
    outer = state.roots
    nodes = [_autograd.node_of(output) if isinstance(output, torch.Tensor) else output.node for output in outputs]
    state.roots, state.consumers = [node for node in nodes if node is not None], None
    _views.find_outputs(state.roots)
    if not _wrapping.in_backward():
        state.stack = _stacks.stack()
        if _process.wants and not _wrapping.is_tracing():
            _note_start(outputs, seeds, state.roots)
    if _process.wants & _native.WANT_OPS and not _wrapping.is_tracing():
        state.losses = [output for output in outputs if isinstance(output, torch.Tensor)]
        _ops.hook_nodes(None, state.roots)
    return outer


@_wrapping.shielded
def _after_backward(outer: list[Any] | None, outputs: Sequence[Any], accumulates: bool) -> None:
    state = _autograd.thread.state
    state.roots, state.consumers, state.losses = outer or [], None, []
    _autograd.thread.depth -= 1
    if _wrapping.in_backward():
        return
    _bridge.flush(state.waiting)
    loss, _thread.unscaled_loss = _thread.unscaled_loss, None
    hook, _thread.factor_hook = _thread.factor_hook, None
    if hook is not None:
        hook.remove()
    try:
        if accumulates and not _calls.thread.frames and not _wrapping.is_tracing() and _process.is_observed():
            _observe_results(outputs, loss, is_scaled=hook is not None or _native.scaler_is_open())
    finally:
        if _thread.is_dry_run:
            _thread.is_dry_run = False
            _native.dry_run(False)


def _observe_results(outputs: Sequence[Any], loss: torch.Tensor | None, is_scaled: bool) -> None:
    if capture := _captures.current():
        capture.gradients_seen = set()
    if loss is None and len(outputs) == 1 and isinstance(outputs[0], torch.Tensor) and not _native.scaler_is_open():
        loss = outputs[0]
    # It is seen last, so that a bad gradient is reported first: that says which elements are at fault.
    if loss is not None and loss.numel() == 1:
        _journal.observe(_calls.outside(), _sites.script.probe("out"), _native.BACKWARD, loss)
    _parameters.expect_gradients(is_scaled or _thread.is_dry_run)


def wrap_backward(run_backward: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run_backward)
    @_wrapping.never_compiled
    def run(outputs: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        if _process.is_dormant():
            return run_backward(outputs, *args, **kwargs)
        place, outer, accumulated = _script.suspend(), None, False
        try:
            outer = _before_backward(outputs, args[0] if args else ())
            result = run_backward(outputs, *args, **kwargs)
            accumulated = kwargs.get("accumulate_grad", False)
            return result
        finally:
            _script.resume(place)
            _after_backward(outer, outputs, accumulated)

    return run
