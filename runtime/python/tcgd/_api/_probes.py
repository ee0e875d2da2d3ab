"""The explicit probes, steps, commands and checks."""

import functools
from collections import OrderedDict
from dataclasses import dataclass
from typing import Literal, TypeVar

import torch
from torch.utils.hooks import RemovableHandle

from tcgd import _install, _native, _torch
from tcgd._api._recorder import check_probe
from tcgd._base import _wrapping
from tcgd._compiler import _explicit
from tcgd._model import _calls
from tcgd._source import _lines
from tcgd._stop import _debugger, _events, _stops

#: The commands that look at the allocator, or may.
_ON_MEMORY = ("pools", "blocks", "whatis", "leaks", "memory", "export", "dump", "source")
_T = TypeVar("_T", bound=torch.Tensor)

# A program that uses the API keeps the runtime, even one that was first injected.
_install.install(injected=False)


def probe(name: str, tensor: _T, *, when: Literal["always", "capture"] = "always") -> _T:
    """Show a tensor to the rules as NAME:out, and return it. With "capture", only while a CUDA graph is captured."""
    check_probe(name, tensor)
    if when not in ("always", "capture"):
        raise ValueError(f"when must be 'always' or 'capture', not {when!r}")
    if when == "capture" and not (tensor.is_cuda and torch.cuda.is_current_stream_capturing()):
        return tensor
    if not torch.compiler.is_compiling():
        _explicit.observe(name, tensor)
    elif _explicit.can_compile(name):
        torch.ops.tcgd.probe(name, tensor)
    return tensor


def watch_grad(name: str, tensor: torch.Tensor, *, strict: bool = False) -> RemovableHandle:
    """Show the tensor's gradient to the rules as NAME:grad_out, until the handle's remove().

    A tensor that needs no gradient is passed over, or with `strict` is an error.
    """
    check_probe(name, tensor)
    if tensor.requires_grad:
        return tensor.register_hook(functools.partial(_explicit.observe_gradient, name))  # type: ignore[no-untyped-call,no-any-return]
    if strict:
        raise ValueError(f"the tensor of the probe {name!r} does not require a gradient")
    return RemovableHandle(OrderedDict())


@_wrapping.shielded
def _count(requester: str) -> None:
    _debugger.has_board()
    if _native.step(requester):
        _stops.stop()
    _debugger.poll()
    _events.drain()


def step(name: str = "") -> int:
    """Count a step for a requester. It returns the step, which is the most that any requester has counted."""
    if not isinstance(name, str):
        raise TypeError(f"a requester's name is a string, not {name!r}")
    if not _calls.thread.is_apart:
        _count(name)
    return _native.current_step()


@_wrapping.shielded
def _take_point(kind: int, label: str) -> None:
    if _debugger.has_board() and not _torch.is_tracing():
        _debugger.poll()
        _debugger.take_point(kind, label)


def mark(label: str) -> None:
    """Take a point of the CUDA allocator's state, now. It waits for no stream, and so works during a capture."""
    if not isinstance(label, str) or not label:
        raise ValueError(f"a label is a string that is not empty, not {label!r}")
    if not _calls.thread.is_apart and not torch.compiler.is_compiling():
        _take_point(_native.POINT_MARK, _lines.text(label))


def add_requester(name: str) -> None:
    """Align a new requester to the current step. A known one is left alone."""
    _native.add_requester(name)


def remove_requester(name: str) -> bool:
    """Forget a requester, and return whether it was known. The step stays."""
    return _native.remove_requester(name)


@_wrapping.shielded
def _wait_for_devices() -> None:
    """Judge all the observations that are queued on a device, so that an answer includes them."""
    _events.drain(_events.PATIENCE)


def command(line: str) -> str:
    """Execute a command in this process's debugger, and return what it prints.

    If there is no debugger, one is started that reports each rule's first stop on standard error and lets the
    program go on.
    """
    if not _debugger.has_board():
        raise _native.Error("this process is not probed")
    _wait_for_devices()
    if line.lstrip().startswith(_ON_MEMORY):
        _take_point(_native.POINT_QUERY, "now")
    output = _native.command(line)
    _debugger.poll()
    return output


@dataclass(frozen=True)
class CheckStatus:
    """The first failure of any `check`, which is kept for good. It is true while there has been none."""

    ok: bool
    message: str = ""
    rule: int | None = None
    probe: str | None = None
    step: int | None = None
    call: int | None = None
    first_index: int | None = None

    def __bool__(self) -> bool:
        return self.ok


def check_status() -> CheckStatus:
    _wait_for_devices()
    if (failure := _native.check_failure()) is None:
        return CheckStatus(True)
    return CheckStatus(False, *failure[:-1], failure[-1] if failure[-1] >= 0 else None)
