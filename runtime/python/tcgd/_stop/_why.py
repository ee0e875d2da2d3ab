"""`why`: running a stop's culprit again in a forked child, with each operation seen."""

import contextlib
import contextvars
import os
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from tcgd import _native, _torch
from tcgd._base import _tensors
from tcgd._model import _calls
from tcgd._model._calls import Call, Frame
from tcgd._model._sites import Site
from tcgd._source import _origins
from tcgd._state import _process
from tcgd._torch import _compile


def _end_rerun(obstacle: str = "") -> NoReturn:
    _native.rerun_end(obstacle)
    os._exit(1)


class _Rerun(_torch.DispatchMode):
    def __init__(self, inputs: _tensors.Named) -> None:
        super().__init__()
        self.inputs = {_origins.key_of(tensor): role for role, tensor in inputs}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operation = _origins.Operation(func, args, kwargs or {})
        self._check(operation)
        if operation.makes_values:
            operation.begin()
        result = func(*args, **operation.kwargs)
        if operation.makes_values:
            operation.end(result)
        return result

    def _check(self, operation: _origins.Operation) -> None:
        if "c10d" in getattr(operation.func, "namespace", ""):
            _end_rerun(f"it talks to other ranks ({operation.func}), which are not running it again")
        if any(not (tensor.is_cpu or tensor.is_meta) for _, tensor in operation.arguments):
            _end_rerun(f"it uses a device ({operation.func})")
        for tensor in operation.written():
            key = _origins.key_of(tensor)
            if key and key in self.inputs:
                _end_rerun(f"it overwrote its input `{self.inputs[key]}` in place ({operation.func})")
            if key and tensor.untyped_storage().is_shared():
                _end_rerun(f"it writes to shared memory ({operation.func})")


def _end_rerun_at_hit(tensors: _tensors.Named) -> None:
    for _, tensor in tensors:
        if _native.rerun_compare(_origins.key_of(tensor), _tensors.describe(tensor)):
            _end_rerun()


def _settings(culprit: Frame) -> Callable[[contextlib.ExitStack], None]:
    """Note this thread's settings, and return a function that applies them in another."""
    threads = torch.get_num_threads()
    modes = [_torch.function_mode_at(index) for index in range(_torch.function_mode_count())]
    inference, with_grad = torch.is_inference_mode_enabled(), culprit.with_grad
    autocast = torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")

    def apply(stack: contextlib.ExitStack) -> None:
        torch.set_num_threads(threads)
        stack.enter_context(torch.inference_mode(inference))
        stack.enter_context(torch.set_grad_enabled(with_grad))
        stack.enter_context(torch.autocast("cpu", *autocast))
        for mode in modes:
            _torch.push_function_mode(mode)

    return apply


def _rerun(culprit: Frame, call: Call, apply_settings: Callable[[contextlib.ExitStack], None]) -> NoReturn:
    """Run the culprit up to where `call` showed the stop's tensor."""
    module, calls_left = culprit.call.site.module, call.index + 1
    if module is None or culprit.start is None:
        _end_rerun("its inputs are gone")

    def rerun_observer(site: Site | None, tensors: _tensors.Named) -> None:
        nonlocal calls_left
        if site is call.site and call is not culprit.call:
            _end_rerun_at_hit(tensors)
            calls_left -= 1
            if not calls_left:
                _end_rerun()

    args, kwargs, rng = culprit.start
    try:
        torch.default_generator.set_state(rng.get_state())
        if _compile.DYNAMO in sys.modules and hasattr(torch.compiler, "set_stance"):
            torch.compiler.set_stance("force_eager")
        _calls.thread.idle, _calls.thread.rerun_observer = True, rerun_observer
        with contextlib.ExitStack() as stack:
            apply_settings(stack)
            with _Rerun(culprit.inputs):
                result = getattr(module, _torch.CALL_IMPL)(*args, **kwargs)
        _end_rerun_at_hit(_tensors.find(result, "out", []) if call is culprit.call else [])
    except BaseException as error:
        _end_rerun(f"its second run raised {error!r}")
    _end_rerun()


def _in_child(culprit: Frame, call: Call, fd: int) -> NoReturn:
    try:
        _native.rerun_begin(fd)
        _process.disable()
        _origins.keep_location()
        # The OpenMP threads of the one that forked are gone, and it would wait for them. A new one starts its own.
        thread = threading.Thread(
            target=contextvars.copy_context().run, args=(_rerun, culprit, call, _settings(culprit))
        )
        thread.start()
        thread.join()
    finally:
        _end_rerun("its second run could not be started")


def answer(culprit: Frame | None, call: Call | None) -> bool:
    """Answer the debugger, and wait at the stop. It returns whether that asks again."""
    child, fd, obstacle = 0, -1, "its inputs are gone"
    with contextlib.ExitStack() as stack:
        try:
            if culprit is not None and call is not None:
                fd = stack.enter_context(tempfile.TemporaryFile()).fileno()
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # about forking with threads
                    child = os.fork()
                    if not child:
                        _in_child(culprit, call, fd)
        except OSError as error:
            obstacle = f"the process could not be forked ({error.strerror})"
        finally:
            asked: bool = _native.answer(child, fd, obstacle)
    return asked
