"""The probes that the program itself asks for."""

import torch

from tcgd import _native, _torch
from tcgd._base import _wrapping
from tcgd._compiler import _saved_code
from tcgd._model import _calls, _sites
from tcgd._model._calls import Call
from tcgd._source import _stacks
from tcgd._state import _process
from tcgd._stop import _debugger, _events
from tcgd._torch import _compile

#: By name and by the function that was compiled, where each probe in compiled code was last traced.
traced: dict[str, dict[tuple[str, str], _stacks.Traced]] = {}


@_wrapping.shielded
def _begin(name: str) -> Call | None:
    thread = _calls.thread
    if thread.idle or _torch.is_tracing() or not (_process.wants if thread.frames else _debugger.poll()):
        return None
    site, parent = _sites.explicit(name), thread.frames[-1].call if thread.frames else None
    return Call(site, _native.enter(site.number), parent.site.number if parent else _native.SITE_SCRIPT, parent)


@_wrapping.shielded
def _observe(call: Call, name: str, tensor: torch.Tensor, gradient: bool) -> None:
    probe = _sites.explicit(name).probe("grad_out" if gradient else "out")
    phase = _native.BACKWARD if gradient or _torch.in_backward() else _native.FORWARD
    flags = _native.EXPLICIT | (0 if torch.is_grad_enabled() else _native.NO_GRAD)
    _events.observe(call, probe, phase, tensor, flags, _events.Notes(replayable=not gradient))


@_torch.never_compiled
def observe(name: str, tensor: torch.Tensor) -> None:
    rerun_observer = _calls.thread.rerun_observer
    if rerun_observer is not None:
        rerun_observer.on_probe(_sites.explicit(name), tensor)
    elif (call := _begin(name)) is not None:
        _observe(call, name, tensor, False)


@_torch.never_compiled
def observe_gradient(name: str, gradient: torch.Tensor | None) -> None:
    """A gradient has its own count of calls, in the order in which they come."""
    if gradient is not None and (call := _begin(name + ":grad_out")) is not None:
        _observe(Call(call.site, call.index, _native.SITE_UNKNOWN), name, gradient, True)


@_compile.called_while_tracing
def can_compile(name: str) -> bool:
    """Whether the graph that is being built can take a probe."""
    tx = _compile.current_translator()
    if tx is not None and _compile.can_hold_effects(tx):
        where = _stacks.Traced(*_compile.traced_stack(tx.output.current_tx))
        traced.setdefault(name, {})[where.function.co_filename, where.function.co_name] = where
        return True
    return tx is not None and not tx.output.export and leave_out(name)


@_compile.called_while_tracing
def can_compile_unasked(name: str) -> bool:
    """As can_compile(), for a probe that the program has not asked for."""
    if not _process.wants & _native.WANT_INSIDE_COMPILED:
        return leave_out(name)
    if inside := can_compile(name):
        _saved_code.has_probed_code = True
        _native.mark(_sites.explicit(name).number, _native.SITE_INSIDE)
    return inside


@_compile.called_while_tracing
def leave_out(name: str) -> bool:
    """List a probe among those that compiled code lacks. It returns False."""
    if _debugger.has_board():
        _native.mark(_sites.explicit(name).number, _native.SITE_HIDDEN)
    return False
