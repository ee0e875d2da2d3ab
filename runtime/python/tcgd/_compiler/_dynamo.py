"""Putting probes into the graphs that torch.compile builds.

Dynamo never traces our Python, so there is nothing to break a graph on or to guard. Instead two nodes are added around
each module that it inlines. When AOTAutograd then traces those, the ordinary gradient hooks add the backward probes.
"""

import dataclasses
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from tcgd import _native
from tcgd._base import _tensors, _wrapping
from tcgd._compiler import _compiled_backward, _explicit, _operators, _saved_code
from tcgd._compiler._operators import Ticket
from tcgd._hooks import _gradients, _modules
from tcgd._model import _calls, _sites
from tcgd._model._calls import Call, Frame
from tcgd._model._sites import Site
from tcgd._source import _stacks
from tcgd._state import _process

_MAX_DEPTH = 8
_HOST = torch.device("cpu")
#: Roles, and the compiler's variables or proxies for those tensors.
_Found = list[tuple[str, Any]]


class _Thread(threading.local):
    def __init__(self) -> None:
        self.inlined: list[Site | None] = []  # the modules that Dynamo is inside
        #: By ticket, the handles and frames of the calls that AOTAutograd is inside.
        self.traced: dict[int, tuple[torch.Tensor, Frame]] = {}


_thread = _Thread()


@_wrapping.shielded
def install() -> None:
    from torch._dynamo import compiled_autograd, variables

    _operators.register()
    _saved_code.install()
    _wrapping.wrap(compiled_autograd.AutogradCompilerInstance, "end_capture", _compiled_backward.wrap_end_capture)
    for function in (_traced_enter, _traced_leave):
        torch.fx.node.has_side_effect(function)
    for kind in (variables.UnspecializedNNModuleVariable, variables.NNModuleVariable):
        _wrapping.wrap(kind, "call_function", _wrap_inlining)


def _wrap_inlining(call_function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call_function)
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


def _members(tx: Any, variable: Any) -> Iterable[tuple[object, Any]]:
    """As _tensors does for real values."""
    from torch._dynamo import variables

    if isinstance(variable, variables.NamedTupleVariable) and hasattr(variable.tuple_cls, "_fields"):
        return zip(variable.tuple_cls._fields, variable.items, strict=False)
    if isinstance(variable, variables.ListVariable | variables.TupleVariable):
        return enumerate(variable.items)
    mapping = getattr(variable, "_dict_vt", None) or variable
    if isinstance(mapping, variables.ConstDictVariable):
        keys = [key.vt.as_python_constant() if key.vt.is_python_constant() else None for key in mapping.items]
        items = enumerate(zip(keys, mapping.items.values(), strict=True))
        return [(key if isinstance(key, str | int) else place, item) for place, (key, item) in items]
    if isinstance(variable, variables.UserDefinedObjectVariable) and dataclasses.is_dataclass(variable.value_type):
        return [(field.name, variable.var_getattr(tx, field.name)) for field in dataclasses.fields(variable.value_type)]
    return ()


def _find(tx: Any, variable: Any, path: str, found: _Found, depth: int = 0) -> _Found:
    from torch._dynamo import variables

    # Looking at a value that the code never uses would add a guard on it.
    if type(variable) is variables.LazyVariableTracker:
        if not variable.is_realized() and not _tensors.find(variable.peek_value(), "", []):
            return found
        variable = variable.realize()
    if isinstance(variable, variables.TensorVariable):
        # Dynamo holds NumPy arrays and some Python numbers as tensors too.
        if not isinstance(variable, variables.NumpyNdarrayVariable | variables.UnspecializedPythonVariable):
            found.append((path, variable.proxy))
    elif depth < _MAX_DEPTH:
        for key, item in _members(tx, variable):
            _find(tx, item, f"{path}.{key}", found, depth + 1)
    return found


def _only_plain(found: _Found, site: Site) -> tuple[list[str], list[Any]]:
    """The roles and proxies of the tensors that our operators can take."""

    def is_plain(example: Any) -> bool:
        return (
            type(example) is torch._subclasses.FakeTensor
            and example.layout is torch.strided
            and not example.is_nested
            and not torch._C._functorch.is_functorch_wrapped_tensor(example)
        )

    plain = [(role, proxy) for role, proxy in found if is_plain(proxy.node.meta.get("example_value"))]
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
    from torch._dynamo import guards

    if tx.output.export or not _process.has_board():
        return None
    inlined, frames = _thread.inlined, _calls.thread.frames
    module = variable.value if hasattr(variable, "value") else tx.output.get_submodule(variable.module_key)
    if variable.source is None:  # the traced code made it, so only its class is real
        module = type(type(module).__name__, (nn.Module,), {})()
    if not inlined and not frames and not _calls.thread.idle:
        _process.poll()
    site = _modules.site_of(module, inlined[-1] if inlined else frames[-1].call.site if frames else None)
    inlined.append(site)
    if site is None:
        return None
    is_probed_outside = site.compiled and len(inlined) == 1
    if not (_process.wants & _native.WANT_INSIDE_COMPILED and variable.source and _explicit.can_hold_effects(tx)):
        if not is_probed_outside:
            _native.mark(site.number, _native.SITE_HIDDEN)
        return None

    if not is_probed_outside:
        _native.mark(site.number, _native.SITE_INSIDE)
    found: _Found = []
    for number, argument in enumerate(args):
        _find(tx, argument, "in" if len(args) == 1 else f"in.{number}", found)
    for key, argument in kwargs.items():
        _find(tx, argument, f"in.{key}", found)
    roles, proxies = _only_plain(found, site)
    _saved_code.note_probes()
    name = variable.source.name
    expression = compile(name() if callable(name) else name, "<tcgd>", "eval")
    names = dict(guards._get_closure_vars() if hasattr(guards, "_get_closure_vars") else {})
    place = _stacks.traced(tx)
    device = _device_of(tx, module)
    _operators.tickets.append(Ticket(weakref.ref(module), place, expression, names, len(inlined) == 1, roles, device))
    ticket = len(_operators.tickets) - 1
    handle = tx.output.create_proxy("call_function", _traced_enter, (ticket, proxies), {})
    with tx.fake_mode:
        handle.node.meta["example_value"] = _operators.blank_handle(ticket)
    return ticket, site, handle


@_wrapping.shielded
def _after_inlining(tx: Any, ticket: int, site: Site, handle: Any, result: Any) -> None:
    _operators.tickets[ticket].outputs, proxies = _only_plain(_find(tx, result, "out", []), site)
    tx.output.create_proxy("call_function", _traced_leave, (ticket, handle, proxies), {})


class _Roles(Site):
    """Stands for whichever site the compiled code will run for."""

    def probe(self, role: str, member: str = "") -> int:
        if role not in _operators.roles:
            _operators.roles.append(role)
        return _operators.roles.index(role)


def _traced_enter(ticket: int, inputs: list[torch.Tensor]) -> torch.Tensor:
    handle: torch.Tensor = torch.ops.tcgd.enter(ticket, inputs)
    if _wrapping.is_tracing():
        _begin_gradients(ticket, handle, inputs)
    return handle


def _traced_leave(ticket: int, handle: torch.Tensor, outputs: list[torch.Tensor]) -> None:
    torch.ops.tcgd.leave(ticket, handle, outputs)
    if _wrapping.is_tracing():
        _end_gradients(ticket, handle, outputs)


@_wrapping.shielded
def _begin_gradients(ticket: int, handle: torch.Tensor, inputs: list[torch.Tensor]) -> None:
    def emit(role: int, gradient: torch.Tensor) -> None:
        if gradient.layout is torch.strided:
            torch.ops.tcgd.gradient(ticket, role, handle, gradient)

    call = Call(_Roles("", _native.SITE_UNKNOWN), 0, _native.SITE_UNKNOWN, emit=emit)
    named = list(zip(_operators.tickets[ticket].inputs, inputs, strict=True))
    _thread.traced[ticket] = handle, Frame(call, None, _native.FORWARD, named)
    _gradients.begin(_thread.traced[ticket][1])


@_wrapping.shielded
def _end_gradients(number: int, handle: torch.Tensor, outputs: list[torch.Tensor]) -> None:
    ticket, begun = _operators.tickets[number], _thread.traced.pop(number, None)
    if begun is not None and begun[0] is handle:
        _gradients.end(begun[1], list(zip(ticket.outputs, outputs, strict=True)), None)
    elif torch.is_grad_enabled() and (module := ticket.module()) is not None and (site := _sites.known(module)):
        _native.mark(site.number, _native.SITE_HIDDEN)  # the graph has been split inside the call, as for DDP
