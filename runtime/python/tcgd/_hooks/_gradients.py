"""Probing grad_out and grad_in with hooks on autograd nodes, and the loss where backward starts."""

import bisect
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tcgd import _native
from tcgd._base import _scratch, _tensors, _wrapping
from tcgd._hooks import _script, _views
from tcgd._hooks._gradient_hooks import HANDLERS
from tcgd._model import _calls, _sites
from tcgd._model._calls import Frame
from tcgd._rules import _ops, _parameters
from tcgd._source import _stacks
from tcgd._state import _process
from tcgd._stop import _journal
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
        frame.fed_by = _native.sources(frame.inputs, frame.sources, leaf_inputs)
        if _next_sequence() != before and frame.call.emit is None:
            _views.put_off_inputs(frame, before)
    frame.first_node = _next_sequence()


def end(frame: Frame, outputs: _tensors.Named, caller: Frame | None) -> None:
    """Hook the part of the graph that the call has built."""
    call, state, first = frame.call, _autograd.thread.state, frame.first_node
    before = _next_sequence()
    if first < 0 or not (frame.with_grad or before > first):
        return
    nodes = _native.probe_outputs(
        HANDLERS, call, state, _views.without_inputs(frame, outputs) if frame.stale else outputs, first
    )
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
        leaves = _native.probe_inputs(
            HANDLERS, call, state, nodes, first, end, frame.sources, frame.shortcuts, outer, owned
        )
        if leaves:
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


def note_unscaled_loss(loss: torch.Tensor) -> None:
    """The next backward pass starts from a multiple of this, which is allowed to overflow."""
    with _wrapping.unseen():
        plain = _tensors.readable(loss) if loss.numel() == 1 else None
        _thread.unscaled_loss = None if plain is None else _scratch.copy(plain)


def _note_start(outputs: Sequence[Any], seeds: Sequence[Any], nodes: list[Any]) -> None:
    """A backward pass may be a warm-up on uninitialised memory, or have a loss scaler's factor on it."""
    if _provenance.marks and not _captures.open_count and not _calls.thread.frames:
        sides = map(_tensors.within, (outputs, seeds))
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
    _journal.follow(_native.scaler_factor(description), description.plain)


@_wrapping.shielded
def _before_backward(outputs: Sequence[Any], seeds: Sequence[Any]) -> list[Any]:
    _autograd.thread.depth += 1
    if capture := _captures.current():
        for seed in _tensors.within(seeds):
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
    _native.flush_sums(state.waiting)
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
