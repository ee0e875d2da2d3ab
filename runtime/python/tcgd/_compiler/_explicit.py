"""The probes that the program itself asks for."""

import sys
from typing import Any

import torch

from tcgd import _native
from tcgd._base import _wrapping
from tcgd._compiler import _saved_code
from tcgd._model import _calls, _sites
from tcgd._model._calls import Call
from tcgd._source import _stacks
from tcgd._state import _process
from tcgd._stop import _journal

#: By name and by the function that was compiled, where each probe in compiled code was last traced.
traced: dict[str, dict[tuple[str, str], _stacks.Traced]] = {}


@_wrapping.shielded
def _begin(name: str) -> Call | None:
    thread = _calls.thread
    if thread.idle or _wrapping.is_tracing() or not (_process.wants if thread.frames else _process.poll()):
        return None
    site, parent = _sites.explicit(name), thread.frames[-1].call if thread.frames else None
    return Call(site, _native.enter(site.number), parent.site.number if parent else _native.SITE_SCRIPT, parent)


@_wrapping.shielded
def _observe(call: Call, name: str, tensor: torch.Tensor, gradient: bool) -> None:
    probe = _sites.explicit(name).probe("grad_out" if gradient else "out")
    phase = _native.BACKWARD if gradient or _wrapping.in_backward() else _native.FORWARD
    flags = _native.EXPLICIT | (0 if torch.is_grad_enabled() else _native.NO_GRAD)
    _journal.observe(call, probe, phase, tensor, flags, _journal.Notes(replayable=not gradient))


@_wrapping.never_compiled
def observe(name: str, tensor: torch.Tensor) -> None:
    witness = _calls.thread.witness
    if witness is not None:
        witness(_sites.explicit(name), [("out", tensor)])
    elif (call := _begin(name)) is not None:
        _observe(call, name, tensor, False)


@_wrapping.never_compiled
def observe_gradient(name: str, gradient: torch.Tensor | None) -> None:
    """A gradient has its own count of calls, in the order in which they come."""
    if gradient is not None and (call := _begin(name + ":grad_out")) is not None:
        _observe(Call(call.site, call.index, _native.SITE_UNKNOWN), name, gradient, True)


def can_hold_effects(tx: Any) -> bool:
    """Subgraphs, such as those of checkpointing and torch.cond, and transformed functions cannot.

    Nor can a graph that is to be split for DDP's buckets: the splitter takes an effect's token for an output. Nor one
    that may be saved for a later run.
    """
    from torch._dynamo import config

    # Before effects had a registry of their own (PyTorch 2.10), one in backward could make the compiler fail.
    if "torch._library.effects" not in sys.modules:
        return False
    ddp: Any = torch.nn.parallel.DistributedDataParallel
    if config.optimize_ddp in (True, "ddp_optimizer") and ddp._get_active_ddp_module() is not None:
        return False
    if _saved_code.may_be_saved(tx.output):
        return False
    in_root = tx.output.current_tracer is tx.output.root_tracer
    return bool(in_root and not tx.output.export and torch._C._functorch.peek_interpreter_stack() is None)


def can_compile(name: str) -> bool:
    """Whether the graph that is being built can take a probe. Dynamo calls this, rather than tracing it."""
    converter = sys.modules.get("torch._dynamo.symbolic_convert")
    tx = getattr(converter.tls, "current_tx", None) if converter else None
    if tx is not None and can_hold_effects(tx):
        place = _stacks.traced(tx.output.current_tx)
        traced.setdefault(name, {})[place.function.co_filename, place.function.co_name] = place
        return True
    return tx is not None and not tx.output.export and leave_out(name)


def can_compile_unasked(name: str) -> bool:
    """As can_compile(), for a probe that is tcgd's own idea."""
    if not _process.wants & _native.WANT_INSIDE_COMPILED:
        return leave_out(name)
    if inside := can_compile(name):
        _saved_code.note_probes()
        _native.mark(_sites.explicit(name).number, _native.SITE_INSIDE)
    return inside


def leave_out(name: str) -> bool:
    """List a probe among those that compiled code lacks. It gives False."""
    if _process.has_board():
        _native.mark(_sites.explicit(name).number, _native.SITE_HIDDEN)
    return False


for _function in can_compile, can_compile_unasked, leave_out:
    _function._dynamo_marked_constant = True  # type: ignore[attr-defined]
