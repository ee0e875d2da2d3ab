"""`why`: running a stop's culprit again, with each operation seen, and leaving no trace of it."""

import sys
import warnings
from typing import Any

import torch
from torch import nn

from tcgd import _calls, _guest, _native, _tensors, _trail
from tcgd._calls import Call, Frame
from tcgd._journal import Journal
from tcgd._sites import Site

_C: Any = torch._C
#: Batch normalisation updates these, though not every one of its schemas says so.
_RUNNING = ("running_mean", "running_var")


class _Over(BaseException):
    """Ends the second run, past the module's own handlers. Its text is the obstacle, if there is one."""


class _Replay(_guest.Mode):
    def __init__(self, journal: Journal, inputs: _tensors.Named) -> None:
        super().__init__()
        self.journal = journal
        self.inputs = {_trail.key_of(tensor): role for role, tensor in inputs}
        self.fresh: set[int] = set()
        self.over: _Over | None = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operation = _trail.Operation(func, args, kwargs or {})
        try:
            self._protect(operation)
        except _Over as over:
            self.over = over
            raise
        if operation.makes_values:
            operation.begin()
        result = func(*args, **operation.kwargs)
        made = {_trail.key_of(tensor) for _, tensor in _tensors.find(result, "", [])}
        self.fresh |= made - {_trail.key_of(tensor) for _, tensor in operation.arguments} - {0}
        if operation.makes_values:
            operation.end(result)
        return result

    def _protect(self, operation: _trail.Operation) -> None:
        if "c10d" in getattr(operation.func, "namespace", ""):
            raise _Over(f"it talks to other ranks ({operation.func}), which are not running it again")
        if isinstance(operation.kwargs.get("generator"), torch.Generator):
            self.journal.keep_generator(operation.kwargs["generator"])
        running = [tensor for formal, tensor in operation.arguments if formal.name in _RUNNING]
        for tensor in operation.written() + running:
            key = _trail.key_of(tensor)
            if key in self.fresh:
                continue
            if key and key in self.inputs:
                raise _Over(f"it overwrote its input `{self.inputs[key]}` in place ({operation.func})")
            if torch.Tag.inplace_view in operation.func.tags:
                raise _Over(f"it reshapes a lasting tensor in place ({operation.func})")
            self.journal.keep_values(tensor)


def _show(tensors: _tensors.Named) -> None:
    for _, tensor in tensors:
        description = _tensors.describe(tensor)
        if _native.recognise(_trail.key_of(tensor), description[0]):
            raise _Over()


def _prepare(journal: Journal, module: nn.Module, start: tuple[Any, Any, torch.Tensor]) -> None:
    args, kwargs, rng = start
    with _guest.unseen():
        journal.keep_generators()
        journal.keep_state((module, args, kwargs))
        torch.default_generator.set_state(rng)
    # A graph would tie lasting tensors to this run, and autocast would remember casts that have none.
    journal.enter_context(torch.no_grad())
    journal.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
    torch.set_autocast_cache_enabled(False)
    journal.enter_context(warnings.catch_warnings())
    warnings.simplefilter("ignore")
    if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
        journal.enter_context(torch.compiler.set_stance("force_eager"))
    thread = _calls.thread
    journal.callback(vars(thread).update, {"idle": thread.idle, "witness": None})
    thread.idle = True


def run_again(culprit: Frame, call: Call) -> str:
    """Run the culprit up to where `call` showed the stop's tensor. It gives the obstacle, or "" if there was none."""
    module = culprit.call.site.module
    if module is None or culprit.start is None:
        return "its inputs are gone"
    calls_left = call.index + 1

    def witness(site: Site | None, tensors: _tensors.Named) -> None:
        nonlocal calls_left
        if site is call.site and call is not culprit.call:
            _show(tensors)
            calls_left -= 1
            if not calls_left:
                raise _Over()

    with Journal() as journal:
        mode = _Replay(journal, culprit.inputs)
        try:
            _prepare(journal, module, culprit.start)
            _calls.thread.witness = witness
            with _C._EnableTorchFunction(), mode:
                result = module._call_impl(*culprit.start[0], **culprit.start[1])  # type: ignore[no-untyped-call]
            _show(_tensors.find(result, "out", []) if call is culprit.call else [])
        except _Over as over:
            return str(over)
        except Exception as error:
            return str(mode.over or f"its second run raised {error!r}")
    return ""
