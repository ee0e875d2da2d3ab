"""Putting probes into the graphs that torch.compile builds.

Dynamo never traces our Python, so there is nothing to break a graph on or to guard. Instead two nodes are added around
each module that it inlines. When AOTAutograd then traces those, the ordinary gradient hooks add the backward probes.
"""

import itertools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from tcgd import _native, _torch
from tcgd._base import _tensors, _wrapping
from tcgd._compiler import _compiled_backward, _operators, _saved_code
from tcgd._compiler._operators import TracedCall
from tcgd._hooks import _gradients, _modules, _periodic_scans
from tcgd._model import _calls, _sites
from tcgd._model._calls import Call, Frame
from tcgd._model._sites import Site
from tcgd._rules import _against
from tcgd._source import _stacks
from tcgd._state import _process
from tcgd._stop import _debugger
from tcgd._torch import _compile
from tcgd._tracking import _tape

_HOST = torch.device("cpu")
#: Roles, and the compiler's variables or proxies for those tensors.
_Found = list[tuple[str, Any]]


class _Thread(threading.local):
    def __init__(self) -> None:
        self.inlined: list[Site | None] = []  # the modules that Dynamo is inside
        #: By the index of the traced call, the handles and frames of the calls that AOTAutograd is inside.
        self.traced: dict[int, tuple[torch.Tensor, Frame]] = {}


_thread = _Thread()


@_wrapping.shielded
def install() -> None:
    backward_compiler, *module_variables = _compile.traced_classes()
    _operators.register()
    _saved_code.install()
    _wrapping.wrap(backward_compiler, "end_capture", _compiled_backward.wrap_end_capture)
    for function in (_traced_enter, _traced_leave):
        torch.fx.node.has_side_effect(function)
    for kind in module_variables:
        _wrapping.wrap(kind, "call_function", _wrap_inlining)


def _wrap_inlining(call_function: Callable[..., Any]) -> Callable[..., Any]:
    def run(self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        depth = len(_thread.inlined)
        try:
            begun = _before_inlining(self, tx, args, kwargs)
            result = call_function(self, tx, args, kwargs)
            if begun is not None:
                _after_inlining(tx, *begun, result)
            return result
        finally:
            del _thread.inlined[depth:]

    return run


def _find_tensors(tx: Any, variable: Any, path: str) -> _Found:
    return list(_compile.tensors_in(tx, variable, path, _tensors.within))


def _only_plain(found: _Found, site: Site) -> tuple[list[str], list[Any]]:
    """The roles and proxies of the tensors that our operators can take."""
    plain = [(role, proxy) for role, proxy in found if _compile.is_plain(proxy.node.meta.get("example_value"))]
    if len(plain) < len(found):
        _native.mark(site.number, _native.SITE_HIDDEN)
    return [role for role, _ in plain], [proxy for _, proxy in plain]


def _device_of(tx: Any, module: nn.Module) -> torch.device:
    """The CUDA device on which the graph works, as far as can be told yet; or the host."""
    examples = (node.meta.get("example_value") for node in reversed(tx.output.graph.nodes))
    tensors = itertools.chain(examples, module.parameters()) if torch.cuda.is_initialized() else ()  # type: ignore[no-untyped-call]
    return next((item.device for item in tensors if isinstance(item, torch.Tensor) and item.is_cuda), _HOST)


@_wrapping.shielded
def _before_inlining(variable: Any, tx: Any, args: Any, kwargs: Any) -> tuple[int, Site, Any] | None:
    if tx.output.export or not _debugger.has_board():
        return None
    inlined, frames = _thread.inlined, _calls.thread.frames
    module = variable.value if hasattr(variable, "value") else tx.output.get_submodule(variable.module_key)
    if variable.source is None:  # the traced code made it, so only its class is real
        module = type(type(module).__name__, (nn.Module,), {})()
    if not inlined and not frames and not _calls.thread.idle:
        _debugger.poll()
    site = _modules.site_of(module, inlined[-1] if inlined else frames[-1].call.site if frames else None)
    inlined.append(site)
    if site is None:
        return None
    if len(inlined) == 1 and not frames and not _calls.thread.idle:
        _against.note_compiled_call(site)
    is_probed_outside = site.compiled and len(inlined) == 1
    if not (_process.wants & _native.WANT_INSIDE_COMPILED and variable.source and _compile.can_hold_effects(tx)):
        if not is_probed_outside:
            _native.mark(site.number, _native.SITE_HIDDEN)
            _periodic_scans.add_hidden(module)
        return None

    if not is_probed_outside:
        _native.mark(site.number, _native.SITE_INSIDE)
    given = {key: ("in" if len(args) == 1 else f"in.{key}", argument) for key, argument in enumerate(args)}
    given |= {key: (f"in.{key}", argument) for key, argument in kwargs.items()}
    found = [each for role, argument in given.values() for each in _find_tensors(tx, argument, role)]
    roles, proxies = _only_plain(found, site)
    arguments: dict[int | str, Any] = {}
    for key, (role, argument) in given.items() if len(inlined) == 1 else ():
        arguments[key] = [role] if role in roles else _compile.constant_of(argument)
    _saved_code.has_probed_code = True
    name = variable.source.name
    expression = compile(name() if callable(name) else name, "<tcgd>", "eval")
    names, where = _compile.guard_helpers(), _stacks.Traced(*_compile.traced_stack(tx))
    device = _device_of(tx, module)
    _operators.traced_calls.append(
        TracedCall(
            weakref.ref(module), where, expression, names, len(inlined) == 1, roles, device, arguments, _tape.settings()
        )
    )
    index = len(_operators.traced_calls) - 1
    handle = tx.output.create_proxy("call_function", _traced_enter, (index, proxies), {})
    with tx.fake_mode:
        handle.node.meta["example_value"] = _operators.blank_handle(index)
    return index, site, handle


@_wrapping.shielded
def _after_inlining(tx: Any, index: int, site: Site, handle: Any, result: Any) -> None:
    _operators.traced_calls[index].outputs, proxies = _only_plain(_find_tensors(tx, result, "out"), site)
    tx.output.create_proxy("call_function", _traced_leave, (index, handle, proxies), {})


class _Roles(Site):
    """Stands for whichever site the compiled code will run for."""

    def probe(self, role: str, member: str = "") -> int:
        if role not in _operators.roles:
            _operators.roles.append(role)
        return _operators.roles.index(role)


def _traced_enter(index: int, inputs: list[torch.Tensor]) -> torch.Tensor:
    handle: torch.Tensor = torch.ops.tcgd.enter(index, inputs)
    if _torch.is_tracing():
        _begin_gradients(index, handle, inputs)
    return handle


def _traced_leave(index: int, handle: torch.Tensor, outputs: list[torch.Tensor]) -> None:
    torch.ops.tcgd.leave(index, handle, outputs)
    if _torch.is_tracing():
        _end_gradients(index, handle, outputs)


@_wrapping.shielded
def _begin_gradients(index: int, handle: torch.Tensor, inputs: list[torch.Tensor]) -> None:
    def emit(role: int, gradient: torch.Tensor) -> None:
        if gradient.layout is torch.strided:
            torch.ops.tcgd.gradient(index, role, handle, gradient)

    call = Call(_Roles("", _native.SITE_UNKNOWN), 0, _native.SITE_UNKNOWN, emit=emit)
    named = list(zip(_operators.traced_calls[index].inputs, inputs, strict=True))
    _thread.traced[index] = handle, Frame(call, None, _native.FORWARD, named)
    _gradients.begin(_thread.traced[index][1])


@_wrapping.shielded
def _end_gradients(index: int, handle: torch.Tensor, outputs: list[torch.Tensor]) -> None:
    traced, begun = _operators.traced_calls[index], _thread.traced.pop(index, None)
    if begun is not None and begun[0] is handle:
        _gradients.end(begun[1], list(zip(traced.outputs, outputs, strict=True)), None)
    elif torch.is_grad_enabled() and (module := traced.module()) is not None and (site := _sites.known(module)):
        _native.mark(site.number, _native.SITE_HIDDEN)  # the graph has been split inside the call, as for DDP
