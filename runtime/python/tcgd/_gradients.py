"""Probing grad_out and grad_in with hooks on autograd nodes, and the loss where backward starts."""

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from tcgd import (
    _calls,
    _captures,
    _evidence,
    _graph,
    _guest,
    _journal,
    _native,
    _ops,
    _parameters,
    _places,
    _process,
    _scratch,
    _sites,
    _stops,
    _tensors,
    _trail,
)
from tcgd._calls import Call, Frame

Gradients = Sequence[torch.Tensor | None]

_C: Any = torch._C


@dataclass(slots=True)
class _Listener:
    """A grad_out probe on the node that made the output."""

    call: Call
    probe: int
    number: int
    #: On the node of a view's base: the view's own listener, which an in-place operation cuts out of the graph.
    stands_in_for: "_Listener | None" = None
    shape: torch.Size | None = None  # the view's, if the base's gradient is the view's too
    heard: bool = False


@dataclass(slots=True, eq=False)
class _Share:
    """A grad_in probe: the sum of what one call sends back to one of its inputs."""

    call: Call
    probe: int
    first_node: int
    edges: int = 0
    arrived: int = 0
    total: torch.Tensor | None = None
    keys: list[int] = field(default_factory=list)  # of where it goes, under `probe --ops`


class _Thread(threading.local):
    def __init__(self) -> None:
        self.unscaled_loss: torch.Tensor | None = None


_thread = _Thread()


def _node_of(tensor: torch.Tensor) -> Any:
    try:
        return tensor.grad_fn
    except RuntimeError:  # a view that autograd refuses to differentiate, which the program may never ask of it
        return None


def _is_whole(view: torch.Tensor, base: torch.Tensor) -> bool:
    return view.numel() == base.numel() and view.dtype == base.dtype and view.is_contiguous() and base.is_contiguous()


def begin(frame: Frame) -> None:
    """Note where the inputs come from, before the module can overwrite them."""
    if not torch.is_grad_enabled() or _C._functorch.peek_interpreter_stack() is not None:
        return
    for role, tensor in frame.inputs:
        if not tensor.requires_grad:
            continue
        node, base = _node_of(tensor), tensor._base
        frame.input_edges.setdefault(id(tensor) if node is None else (node, tensor.output_nr), (role, None))
        if base is not None and not tensor.is_nested and base.grad_fn is not None and _is_whole(tensor, base):
            frame.input_edges.setdefault((base.grad_fn, base.output_nr, "base"), (role, tensor.shape))
    frame.first_node = _C._autograd._get_sequence_nr()


def end(frame: Frame, outputs: _tensors.Named, caller: Frame | None) -> None:
    """Hook the part of the graph that the call has built."""
    if frame.first_node < 0:
        return
    end_node = _C._autograd._get_sequence_nr()
    nodes = []
    # Each listener goes in front of those on its node, so that outer calls and earlier outputs come first.
    for role, tensor in reversed(outputs):
        node = _node_of(tensor) if tensor.requires_grad else None
        # An input that is handed straight back has no gradient of this call's own.
        if node is not None and frame.first_node <= node._sequence_nr() < end_node:
            nodes.append(node)
            _listen_to_output(frame, "grad_" + role, tensor, node)
    fed_by = tuple(key[0]._sequence_nr() for key in frame.input_edges if isinstance(key, tuple))
    if frame.call.emit is None:
        _graph.thread.state.spans.append(_graph.Span(frame.first_node, end_node, frame.call.site.number, fed_by))
    # Before the hooks on its inputs, so that a stop there finds the operations already traced.
    _ops.hook_nodes(frame, nodes)
    if nodes:
        exits, own = _graph.exits(frame, nodes, end_node)
        _hook_inputs(frame, exits if frame.input_edges else [])
        _hook_borrowed_parameters(frame, own if frame.call.emit is None else [])
        if caller is not None:
            caller.shortcuts.update(dict.fromkeys(nodes, exits))


def _listen(node: Any, listener: _Listener) -> None:
    listeners = node.metadata.setdefault(_graph.LISTENERS, [])
    if not listeners:
        node.register_prehook(
            functools.partial(_on_output_gradients, _graph.thread.state, listeners, node._sequence_nr())
        )
    listeners.insert(0, listener)


def _listen_to_output(frame: Frame, role: str, tensor: torch.Tensor, node: Any) -> None:
    listener = _Listener(frame.call, frame.call.site.probe(role), tensor.output_nr)
    _listen(node, listener)
    base = tensor._base
    base_node: Any = None if base is None or tensor.is_nested else base.grad_fn
    if base is not None and base_node is not None:
        shape = tensor.shape if base_node._sequence_nr() >= frame.first_node and _is_whole(tensor, base) else None
        _listen(base_node, _Listener(frame.call, listener.probe, base.output_nr, listener, shape))


def _hook_inputs(frame: Frame, exits: list[_calls.Edge]) -> None:
    shares: dict[str, _Share] = {}
    for node, slot, to, number in exits:
        source = frame.input_edges.get((to, number)) or frame.input_edges.get(id(getattr(to, "variable", None)))
        if source is None and _graph.writes_through_view(node):
            source = frame.input_edges.get((to, number, "base"))
        if source is None:
            continue
        role, shape = source
        if role not in shares:
            shares[role] = _Share(frame.call, frame.call.site.probe("grad_" + role), frame.first_node)
        shares[role].edges += 1
        if _process.wants & _native.WANT_OPS:
            shares[role].keys.append(_trail.key_of_slot((to, number)))
        node.register_hook(functools.partial(_on_input_gradients, _graph.thread.state, shares[role], slot, shape))


def _hook_borrowed_parameters(frame: Frame, exits: list[_calls.Edge]) -> None:
    """A parameter's gradient is a sum over its users, so a user that is not its owner is watched apart."""
    site = frame.call.site
    for node, slot, to, _ in exits:
        parameter = getattr(to, "variable", None)
        if isinstance(parameter, torch.nn.Parameter) and _parameters.is_borrowed(parameter, site):
            node.register_hook(functools.partial(_on_borrowed_gradient, id(parameter), site.number, slot))


@_guest.shielded
def _on_borrowed_gradient(parameter: int, site: int, slot: int, gradients: Gradients, _: Gradients) -> None:
    gradient = gradients[slot]
    if gradient is not None and gradient.is_cuda:
        _parameters.borrowers.setdefault(parameter, {})[site] = None
    elif gradient is not None and _process.wants:
        description = _tensors.describe(gradient)
        if _native.is_nonfinite(description[0]):
            _parameters.spoiled_by.setdefault(parameter, site)


def _reshaped(call: Call, gradient: torch.Tensor, shape: torch.Size | None) -> torch.Tensor:
    if shape is not None and call.emit is not None:
        return gradient.reshape(shape)
    if shape is None or _tensors.describe(gradient)[1] is not gradient:
        return gradient
    with torch.no_grad(), _guest.unseen():
        return gradient.reshape(shape) if gradient.is_cpu or gradient.is_contiguous() else _scratch.NO_ROOM


@_guest.shielded
def _on_output_gradients(state: _graph.State, listeners: list[_Listener], sequence: int, gradients: Gradients) -> None:
    if not _process.is_observed():
        return
    _graph.serve(state)
    if _graph.thread.state.waiting:
        _flush_after(sequence)
    scanned = None
    for listener in listeners:
        gradient, own = gradients[listener.number], listener.stands_in_for
        listener.heard = True
        if own is not None and own.heard:
            own.heard = False
        elif gradient is not None and (
            own is None or _graph.was_overwritten(_C._current_autograd_node(), listener.number)
        ):
            if own is not None:
                gradient = None if listener.shape is None else _reshaped(listener.call, gradient, listener.shape)
            _observe_output(listener, gradient, _native.SAME if gradient is scanned else 0)
            scanned = gradient


def _observe_output(listener: _Listener, gradient: torch.Tensor | None, flags: int) -> None:
    call = listener.call
    if call.emit is not None:
        if gradient is not None:
            call.emit(listener.probe, gradient)
        return
    description = _tensors.gap(_native.GAP_HOOK_LOST) if gradient is None else _tensors.describe(gradient)
    if _journal.show(call, listener.probe, _native.BACKWARD, description, flags):
        slot = _C._current_autograd_node(), listener.number
        try:
            _evidence.name_makers(_graph.makers_of_gradient(*slot))
        finally:
            _stops.stop(call, gradient, keys=[_trail.key_of_slot(slot)])


@_guest.shielded
def _on_input_gradients(
    state: _graph.State, share: _Share, slot: int, shape: torch.Size | None, gradients: Gradients, _: Gradients
) -> None:
    gradient = gradients[slot]
    _graph.serve(state)
    if gradient is not None:
        gradient = _reshaped(share.call, gradient, shape)
        if share.call.emit is None and share.edges > 1:
            share.total = _tensors.add(share.total, gradient)
        else:
            share.total = gradient if share.total is None else torch.add(share.total, gradient)
    share.arrived += 1
    if share.arrived < share.edges:
        _graph.thread.state.waiting[share] = None
    else:
        _flush(share)


def _flush(share: _Share) -> None:
    total, share.total, share.arrived = share.total, None, 0
    _graph.thread.state.waiting.pop(share, None)
    if total is not None and share.call.emit is not None:
        share.call.emit(share.probe, total)
    elif total is not None and _process.is_observed():
        _journal.observe(share.call, share.probe, _native.BACKWARD, total, keys=share.keys)


def _flush_after(sequence: int) -> None:
    """Autograd runs later nodes first, so a call that began after this node has sent all that it will."""
    for share in sorted(_graph.thread.state.waiting, key=lambda share: -share.first_node):
        if share.first_node > sequence:
            _flush(share)


def note_unscaled_loss(loss: torch.Tensor) -> None:
    """The next backward pass starts from a multiple of this, which is allowed to overflow."""
    with _guest.unseen():
        plain = _tensors.readable(loss) if loss.numel() == 1 else None
        _thread.unscaled_loss = None if plain is None else _scratch.copy(plain)


@_guest.shielded
def _before_backward(outputs: Sequence[Any], seeds: Sequence[Any]) -> list[Any]:
    _graph.thread.depth += 1
    if capture := _captures.current():
        for _, seed in _tensors.find(seeds, "", []):
            capture.note(seed)
    state = _graph.thread.state
    outer = state.roots
    nodes = [_node_of(output) if isinstance(output, torch.Tensor) else output.node for output in outputs]
    state.roots, state.consumers = [node for node in nodes if node is not None], None
    if not _guest.in_backward():
        state.stack = _places.stack()
    if _process.wants & _native.WANT_OPS and not _guest.is_tracing():
        state.losses = [output for output in outputs if isinstance(output, torch.Tensor)]
        _ops.hook_nodes(None, state.roots)
    return outer


@_guest.shielded
def _after_backward(outer: list[Any] | None, outputs: Sequence[Any], accumulates: bool) -> None:
    state = _graph.thread.state
    state.roots, state.consumers, state.losses = outer or [], None, []
    _graph.thread.depth -= 1
    if _guest.in_backward():
        return
    _flush_after(-1)
    loss, _thread.unscaled_loss = _thread.unscaled_loss, None
    if not accumulates or _calls.thread.frames or _guest.is_tracing() or not _process.is_observed():
        return
    _parameters.expect_gradients()
    if capture := _captures.current():
        capture.gradients_seen = set()
    if loss is None and len(outputs) == 1 and isinstance(outputs[0], torch.Tensor) and not _native.scaler_is_open():
        loss = outputs[0]
    # It is seen last, so that a bad gradient is reported first: that says which elements are at fault.
    if loss is not None and loss.numel() == 1:
        _journal.observe(_calls.outside(), _sites.script.probe("out"), _native.BACKWARD, loss)
    _parameters.observe_on_request(gradients=True)


def wrap_backward(run_backward: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run_backward)
    @_guest.never_compiled
    def run(outputs: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        if _process.is_dormant():
            return run_backward(outputs, *args, **kwargs)
        outer, accumulated = _before_backward(outputs, args[0] if args else ()), False
        try:
            result = run_backward(outputs, *args, **kwargs)
            accumulated = kwargs.get("accumulate_grad", False)
            return result
        finally:
            _after_backward(outer, outputs, accumulated)

    return run
