"""Keeping the hooks out of the program's way: unseen by its compiler and its modes, and never raising into it."""

import functools
import sys
import traceback
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch

from tcgd import _native

_P = ParamSpec("_P")
_R = TypeVar("_R")
_F = TypeVar("_F", bound=Callable[..., Any])

_C: Any = torch._C
_frames = _C._dynamo.eval_frame
_TRACING_MODES = (_C._TorchDispatchModeKey.FAKE, _C._TorchDispatchModeKey.PROXY, _C._TorchDispatchModeKey.FUNCTIONAL)


def never_compiled(function: _F) -> _F:
    """Make torch.compile run this function as it is. What the function calls is still compiled."""
    if hasattr(_frames, "set_code_exec_strategy"):
        strategy = _frames._FrameExecStrategy(_frames._FrameAction.SKIP, _frames._FrameAction.DEFAULT)
        _frames.set_code_exec_strategy(function.__code__, strategy)
    else:
        _frames.skip_code(function.__code__)
    return function


def shielded(function: Callable[_P, _R]) -> Callable[_P, _R | None]:
    """Run a hook's work outside torch.compile and __torch_function__. A fault is reported, and gives None."""

    @functools.wraps(function)
    @never_compiled
    def run(*args: _P.args, **kwargs: _P.kwargs) -> _R | None:
        compiler = _frames.set_eval_frame(None)
        try:
            with _C.DisableTorchFunction():
                return function(*args, **kwargs)
        except Exception as error:
            _report(error)
            return None
        finally:
            _frames.set_eval_frame(compiler)

    return run


def _report(error: Exception) -> None:
    """Report a fault of the hooks. One that the program's own signal handler raised is the program's to see."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if any(frame in callee.f_locals.values() for frame, callee in zip(frames, frames[1:], strict=False)):
        raise error
    place = f"{frames[-1].f_code.co_filename}:{frames[-1].f_lineno}"
    _native.fail(_native.encode(f"a hook failed at {place}: {error!r}"))


def unseen() -> Any:
    """A context in which our own tensor operations reach no dispatch mode."""
    return _C._DisableTorchDispatch()


def is_tracing() -> bool:
    """Whether PyTorch is running the program's code only to build a graph of it."""
    if _C._len_torch_dispatch_stack() and any(_C._get_dispatch_mode(key) is not None for key in _TRACING_MODES):
        return True
    symbolic = sys.modules.get("torch.fx._symbolic_trace")
    return bool(_C._get_tracing_state()) or getattr(symbolic, "_is_fx_tracing_flag", False)


def in_backward() -> bool:
    return bool(_C._current_graph_task_id() != -1)
