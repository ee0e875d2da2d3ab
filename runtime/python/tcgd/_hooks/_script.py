"""Following the code outside modules, with a function mode that is on the stack only there.

PyTorch takes its fast paths only where there is no mode, and Dynamo traces and guards on any that it finds. So this one
is taken off for modules, compiled code, backward and updates, whose own probes see what they make.
"""

import functools
import gc
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch

from tcgd import _native
from tcgd._base import _wrapping
from tcgd._hooks import _escapes
from tcgd._startup import _start
from tcgd._state import _process
from tcgd._tracking import _functions, _provenance

_C: Any = torch._C
_stack_size: Callable[[], int] = _C._len_torch_function_stack
_is_compiling = torch.compiler.is_dynamo_compiling
_is_launched = "TCGD_DEBUGGER" in os.environ
_is_installed = False

#: Where the mode was: how many others were on the stack, and those that were above it.
Place = tuple[int, int] | None


class _Mode(torch.overrides.TorchFunctionMode):
    def __init__(self) -> None:
        vars(self)["__torch_function__"] = _native.torch_function(
            self,
            _functions.effects,
            _functions.effect_of,
            _functions.replacements,
            _provenance.marks,
            _provenance.gradients,
            _provenance.note_unseen_code,
            _escapes.on_operation,
            _escapes.on_escape,
        )


class _UntilThreadEnds:
    """A mode that is left on a thread's stack is released after Python is done with the thread, which can abort."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()

    def __del__(self) -> None:
        if not sys.is_finalizing() and threading.get_ident() == self.thread:
            suspend()


class _Thread(threading.local):
    #: The mode is on this thread's stack, or has been taken off for a while.
    is_followed = False
    until_end: _UntilThreadEnds | None = None


_mode, _thread = _Mode(), _Thread()


@_wrapping.never_compiled
def _is_wanted() -> bool:
    """A launched process opens its board only when it has something to show."""
    return _is_installed and bool(_process.wants or (_is_launched and not _process.is_dormant()))


@_wrapping.never_compiled
def _insert(above: int) -> None:
    others = [_C._pop_torch_function_stack() for _ in range(above)] if above else []
    for mode in (_mode, *reversed(others)):
        _C._push_on_torch_function_stack(mode)


@_wrapping.never_compiled
def suspend() -> Place:
    size = _stack_size()
    for index in range(size - 1, -1, -1):
        if _C._get_function_stack_at(index) is _mode:
            others = []
            while (mode := _C._pop_torch_function_stack()) is not _mode:
                others.append(mode)
            for mode in reversed(others):
                _C._push_on_torch_function_stack(mode)
            return size - 1, len(others)
    return None


@_wrapping.never_compiled
def resume(place: Place) -> None:
    if place is None:
        return
    # If the program has entered or left a mode of its own meanwhile, ours could come between it and its exit.
    _thread.is_followed = _is_wanted() and _stack_size() == place[0]
    if _thread.is_followed:
        _insert(place[1])


@_wrapping.never_compiled
def begin() -> None:
    """Follow this thread from here on, if that is wanted and does no harm."""
    if _thread.is_followed or not _is_wanted() or _wrapping.is_compiler_on() or _wrapping.in_backward():
        return
    # The default device is a mode that PyTorch keeps at the bottom, and takes out from there.
    default = getattr(getattr(torch, "_GLOBAL_DEVICE_CONTEXT", None), "device_context", None)
    if _stack_size() <= (default is not None and torch.__version__ >= "2.5"):
        _thread.is_followed, _thread.until_end = True, _thread.until_end or _UntilThreadEnds()
        _insert(0)


@_wrapping.never_compiled
def leave() -> None:
    if suspend() is not None:
        _thread.is_followed = False


def wrap_apart(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function of PyTorch's that makes many small calls, none of which computes anything for the program."""

    @functools.wraps(function)
    @_wrapping.never_compiled
    def run(*args: Any, **kwargs: Any) -> Any:
        if _is_compiling():
            return function(*args, **kwargs)
        place = suspend()
        try:
            return function(*args, **kwargs)
        finally:
            resume(place)

    return run


@_wrapping.never_compiled
def _enter_unseen_code() -> Callable[[], None]:
    place = suspend()
    if place is not None:
        _provenance.note_unseen_code()
    return functools.partial(resume, place)


def _wrap_unseen(call: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call)
    @_wrapping.never_compiled
    def run(*args: Any, **kwargs: Any) -> Any:
        if _is_compiling():
            return call(*args, **kwargs)
        come_back = _enter_unseen_code()
        try:
            return call(*args, **kwargs)
        finally:
            come_back()

    return run


def _wrap_compiler_context(construct: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(construct)
    @_wrapping.never_compiled
    def run(self: Any, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        self.enter_exit_hooks.insert(0, _enter_unseen_code)

    return run


def _install_in_compiler(is_late: bool) -> None:
    context = sys.modules["torch._dynamo.eval_frame"]._TorchDynamoContext
    if _is_installed:
        _wrapping.wrap(context, "__init__", _wrap_compiler_context)
    for old in gc.get_objects() if is_late else ():
        if issubclass(type(old), context) and _enter_unseen_code not in old.enter_exit_hooks:
            old.enter_exit_hooks.insert(0, _enter_unseen_code)


def _install_in_exporter() -> None:
    """Export and compiling ahead of time reach Dynamo's tracer and guards through none of its contexts."""
    ahead = sys.modules.get("torch._dynamo.aot_compile")
    for owner, name in (
        (sys.modules["torch._dynamo.convert_frame"], "_fullgraph_capture_frame"),
        (ahead, "aot_compile_fullgraph"),
        (getattr(ahead, "AOTCompiledFunction", None), "__call__"),
    ):
        if _is_installed and hasattr(owner, name):
            _wrapping.wrap(owner, name, _wrap_unseen)


class _UntilReturn:
    """True, for the variable of a forward() that asks whether it may take its fast path. It dies with that call."""

    def __init__(self, place: Place) -> None:
        self.place = place

    def __del__(self) -> None:
        resume(self.place)


def _wrap_fast_path_query(is_enabled: Callable[[], bool]) -> Callable[[], object]:
    """Attention and the transformer's encoder ask this first, also where the script calls their forward() itself."""

    @functools.wraps(is_enabled)
    @_wrapping.never_compiled
    def run() -> object:
        if _is_compiling() or not is_enabled() or not _stack_size():
            return is_enabled()
        is_layer = sys._getframe(1).f_globals.get("__name__", "").startswith("torch.nn.modules.")
        return _UntilReturn(suspend()) if is_layer else True

    run.__prepare_scriptable__ = lambda: is_enabled  # type: ignore[attr-defined]
    return run


def _wrap_thread(bootstrap: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(bootstrap)
    def run(*args: Any) -> None:
        begin()
        bootstrap(*args)

    return run


def _wrap_worker(loop: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(loop)
    def run(*args: Any, **kwargs: Any) -> None:
        uninstall()
        loop(*args, **kwargs)

    return run


def _wrap_saving(owner: object, *names: str) -> None:
    for name in names if _is_installed else ():
        _wrapping.wrap(owner, name, lambda save: _escapes.wrap_saving(save, _is_wanted))


def install() -> None:
    global _is_installed
    _is_installed = True
    _wrapping.wrap(threading.Thread, "_bootstrap_inner", _wrap_thread)
    _wrapping.wrap(torch.utils.data._utils.worker, "_worker_loop", _wrap_worker)
    _wrapping.wrap(torch.backends.mha, "get_fastpath_enabled", _wrap_fast_path_query)
    _wrapping.wrap(torch.jit.ScriptFunction, "__call__", _wrap_unseen)
    _wrap_saving(torch.Tensor, "_reduce_ex_internal")
    _start.after_import(
        "safetensors.torch", lambda: _wrap_saving(sys.modules["safetensors.torch"], "save", "save_file")
    )
    is_late = "torch._dynamo.eval_frame" in sys.modules
    _start.after_import("torch._dynamo.eval_frame", functools.partial(_install_in_compiler, is_late))
    _start.after_import("torch._dynamo", _install_in_exporter)


def uninstall() -> None:
    global _is_installed
    _is_installed = False
    leave()


def after_fork() -> None:
    _native.take_operation_count()


def finish() -> None:
    leave()
    if (count := _native.take_operation_count()) and _is_launched:
        _native.followed(count)
