"""The operators that carry probes inside compiled code. An ordered effect keeps the compiler from dropping them."""

import functools
import sys
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, TypeVar

import torch
from torch import nn

from tcgd import _native
from tcgd._base import _wrapping
from tcgd._compiler import _compiled_backward, _explicit
from tcgd._hooks import _modules
from tcgd._model import _calls, _sites
from tcgd._model._calls import Call
from tcgd._source import _stacks
from tcgd._state import _process
from tcgd._stop import _journal
from tcgd._tracking import _autograd

_R = TypeVar("_R")

_NO_CALL = (_native.SITE_UNKNOWN, 0, 0, 0)
_MAX_HANDLES = 4096
#: Stands for an input whose memory the compiled code may have reused.
_GONE = torch.empty(0, device="meta")


@dataclass
class Ticket:
    """One traced call of a module. The same code may later run for another instance, as in a stack of blocks."""

    module: "weakref.ref[nn.Module]"
    place: _stacks.Traced
    #: How to find the module from the variables of the function that was compiled, L and G.
    expression: CodeType
    names: dict[str, Any]
    outermost: bool
    inputs: list[str]
    #: Of its handles. One on the host would keep the compiler from making a CUDA graph.
    device: torch.device
    outputs: list[str] = field(default_factory=list)
    #: By a device handle's address, the call that it stands for; and the last call.
    calls: dict[int, tuple[int, ...]] = field(default_factory=dict)
    last_call: tuple[int, ...] = _NO_CALL


tickets: list[Ticket] = []
#: The roles of gradients, which compiled code holds by their places here.
roles: list[str] = []


def _module_of(ticket: Ticket) -> nn.Module | None:
    wanted, frame = ticket.place.function, sys._getframe().f_back
    while frame is not None:
        if _stacks.is_compiled_from(frame.f_code, wanted):
            try:
                module = eval(ticket.expression, ticket.names, {"L": frame.f_locals, "G": frame.f_globals})
                return module if isinstance(module, nn.Module) else None
            except (LookupError, AttributeError, NameError, TypeError):
                break
        frame = frame.f_back
    return ticket.module()


@_wrapping.shielded
def _on_enter(ticket: Ticket, inputs: list[torch.Tensor]) -> tuple[int, ...]:
    frames = _calls.thread.frames
    if ticket.outermost:
        _modules.drop_compiled_frames(frames)
    if _calls.thread.idle or not (ticket.outermost or frames) or not _process.has_board():
        return _NO_CALL
    module = _module_of(ticket)
    frame = None if module is None else _modules.open_frame(frames, module)
    if frame is None:
        return _NO_CALL
    frame.inputs = list(zip(ticket.inputs, inputs, strict=True))
    _modules.observe_inputs(frame)
    frame.inputs = [(role, _GONE) for role in ticket.inputs]
    return frame.call.site.number, frame.call.index, frame.call.caller, len(frames)


def _call_of(ticket: Ticket, handle: torch.Tensor) -> Sequence[int]:
    if not handle.is_cpu:
        return ticket.calls.get(handle.data_ptr(), ticket.last_call)
    with _wrapping.unseen():
        return handle.tolist()


@_wrapping.shielded
def _on_leave(ticket: Ticket, handle: torch.Tensor, outputs: list[torch.Tensor]) -> None:
    frames, depth = _calls.thread.frames, _call_of(ticket, handle)[3]
    if not 0 < depth <= len(frames):
        return
    del frames[depth:]
    try:
        if _process.wants:
            _modules.observe_outputs(frames, list(zip(ticket.outputs, outputs, strict=True)))
    finally:
        frames.pop()


@_wrapping.shielded
def _on_gradient(ticket: int, role: int, handle: torch.Tensor, gradient: torch.Tensor) -> None:
    number, index, caller, _ = _call_of(tickets[ticket], handle)
    site = _sites.by_number(number)
    if site is not None and _process.wants:
        _journal.observe(Call(site, index, caller), site.probe(roles[role]), _native.BACKWARD, gradient)


@_wrapping.never_compiled
def _as_traced(places: Sequence[_stacks.Traced], function: Callable[..., _R], *args: object) -> _R:
    thread = _autograd.thread
    outer, thread.traced = thread.traced, places
    try:
        return function(*args)
    finally:
        thread.traced = outer


@_wrapping.never_compiled
def _enter(number: int, inputs: list[torch.Tensor]) -> torch.Tensor:
    ticket = tickets[number]
    call = _as_traced((ticket.place,), _on_enter, ticket, inputs) or _NO_CALL
    if ticket.device.type == "cpu":
        return torch.tensor(call, dtype=torch.int64, device="cpu")
    handle = blank_handle(number)
    if len(ticket.calls) >= _MAX_HANDLES:
        del ticket.calls[next(iter(ticket.calls))]
    ticket.calls.pop(handle.data_ptr(), None)
    ticket.calls[handle.data_ptr()] = ticket.last_call = call
    return handle


@_wrapping.never_compiled
def _leave(ticket: int, handle: torch.Tensor, outputs: list[torch.Tensor]) -> None:
    _as_traced((tickets[ticket].place,), _on_leave, tickets[ticket], handle, outputs)


@_wrapping.never_compiled
def _probe(name: str, tensor: torch.Tensor) -> None:
    _as_traced(list(_explicit.traced.get(name, {}).values()), _explicit.observe, name, tensor)


@functools.cache
def register() -> torch.library.Library:
    from torch._higher_order_ops import effects

    library = torch.library.Library("tcgd", "DEF")  # type: ignore[no-untyped-call]
    for name, schema, function, fake in (
        ("enter", "(int ticket, Tensor[] inputs) -> Tensor", _enter, blank_handle),
        ("leave", "(int ticket, Tensor handle, Tensor[] outputs) -> ()", _leave, _nothing),
        ("gradient", "(int ticket, int role, Tensor handle, Tensor gradient) -> ()", _on_gradient, _nothing),
        ("hook", "(int place, int[] lengths, Tensor?[] gradients) -> ()", _compiled_backward.call_hook, _nothing),
        ("probe", "(str name, Tensor tensor) -> ()", _probe, _nothing),
    ):
        library.define(name + schema)  # type: ignore[no-untyped-call]
        library.impl(name, function, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
        library.impl(name, torch.library.fallthrough_kernel, "Autograd")  # type: ignore[no-untyped-call]
        torch.library.register_fake(f"tcgd::{name}", fake, lib=library)
        operator = getattr(torch.ops.tcgd, name).default
        effects._register_effectful_op(operator, effects._EffectType.ORDERED)
        torch.fx.node.has_side_effect(operator)
    return library


def blank_handle(ticket: int, *_: object) -> torch.Tensor:
    return torch.empty(len(_NO_CALL), dtype=torch.int64, device=tickets[ticket].device)


def _nothing(*_: object) -> None:
    return None
