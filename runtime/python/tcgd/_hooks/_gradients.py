"""Probing grad_out and grad_in with hooks on autograd nodes."""

import bisect
import functools
from collections.abc import Sequence

import torch

from tcgd import _native, _torch
from tcgd._base import _tensors, _wrapping
from tcgd._hooks import _views
from tcgd._hooks._gradient_hooks import HANDLERS
from tcgd._model import _calls, _registry
from tcgd._model._calls import Frame
from tcgd._rules import _ops, _parameters
from tcgd._state import _process
from tcgd._tracking import _autograd

Gradients = Sequence[torch.Tensor | None]

_next_sequence = _torch.next_sequence


def begin(frame: Frame) -> None:
    """Note where the inputs come from, before the module can overwrite them."""
    if _torch.current_transform() is not None:
        return
    if torch.is_grad_enabled():
        frame.with_grad, before = True, _next_sequence()
        leaf_inputs = _autograd.thread.state.leaf_inputs
        if frame.call.caller == _native.SITE_SCRIPT:
            leaf_inputs.clear()
        frame.fed_by = _native.sources(frame.inputs, frame.sources, leaf_inputs)
        if _next_sequence() != before and frame.call.emit is None:
            _views.defer_inputs(frame, before)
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
    # Only now: a view whose base has been written to gets a new node when its grad_fn is read.
    end = _next_sequence()
    if call.emit is None:
        if end != before:
            _views.defer_outputs(frame, outputs, nodes, before)
        if frame.stale:
            _views.find_inputs(frame, nodes)
        state.spans.append((first, end, call.site.number, frame.fed_by))
    if caller is not None:
        caller.bounds += first, end
    # Before the hooks on its inputs, so that a stop there finds the operations already traced.
    if frame.ops is not None:
        _ops.hook_nodes(frame, nodes)
    if nodes:
        outer, owned = caller and caller.shortcuts, _registry.owned_by(call.site)
        leaves = _native.probe_inputs(
            HANDLERS, call, state, nodes, first, end, frame.sources, frame.shortcuts, outer, owned
        )
        if leaves:
            _hook_others_parameters(frame, leaves)


def _hook_others_parameters(frame: Frame, leaves: list[_calls.Edge]) -> None:
    """A parameter's gradient is a sum over its users, so a user that is not its owner gets a hook of its own."""
    for node, slot, _, _, _, parameter in leaves:
        in_child = bisect.bisect(frame.bounds, _torch.sequence_of(node)) % 2
        if not in_child and isinstance(parameter, torch.nn.Parameter):
            node.register_hook(functools.partial(_on_others_gradient, id(parameter), frame.call.site.number, slot))


@_wrapping.shielded
def _on_others_gradient(parameter: int, site: int, slot: int, gradients: Gradients, _: Gradients) -> None:
    gradient = gradients[slot]
    if gradient is not None and gradient.is_cuda:
        _parameters.observe_term(parameter, site, gradient)
    elif gradient is not None and _process.wants and _tensors.is_nonfinite(gradient):
        _parameters.nonfinite_from.setdefault(parameter, site)
