"""Keeping the hooks out of the program's way: unseen by its compiler and its modes, and never raising into it."""

import functools
import itertools
import sys
import traceback
import weakref
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tcgd import _native

_P = ParamSpec("_P")
_R = TypeVar("_R")
_F = TypeVar("_F", bound=Callable[..., Any])

_C: Any = torch._C
_frames = _C._dynamo.eval_frame
_TRACING_MODES = (_C._TorchDispatchModeKey.FAKE, _C._TorchDispatchModeKey.PROXY, _C._TorchDispatchModeKey.FUNCTIONAL)


#: Each replaced attribute: its owner and name, and the wrapper, which holds the original. It keeps nothing alive.
_wrapped: list[tuple["weakref.ref[Any]", str, "weakref.ref[Any]"]] = []
_INHERITED = object()


def wrap(owner: object, name: str, make_wrapper: Callable[[Any], Any]) -> None:
    wrapper = make_wrapper(getattr(owner, name))
    wrapper._tcgd_replaces = vars(owner).get(name, _INHERITED)
    _wrapped.append((weakref.ref(owner), name, weakref.ref(wrapper)))
    setattr(owner, name, wrapper)


def is_wrapped(owner: object, name: str) -> bool:
    """Whether our wrapper is the outermost on that attribute, be it inherited."""
    current = getattr(owner, name)
    return any(wrapper() is current for _, _, wrapper in _wrapped)


def unwrap_all() -> None:
    """One that the program has since wrapped in turn has to stay, and does nothing without a board."""
    while _wrapped:
        reference, name, weak_wrapper = _wrapped.pop()
        owner, wrapper = reference(), weak_wrapper()
        if owner is None or wrapper is None or vars(owner).get(name) is not wrapper:
            continue
        original = wrapper._tcgd_replaces
        if original is _INHERITED:
            delattr(owner, name)
        else:
            setattr(owner, name, original)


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
    # A handler is given the frame that it interrupted.
    if any(local is frame for frame, callee in itertools.pairwise(frames) for local in callee.f_locals.values()):
        raise error
    place = f"{frames[-1].f_code.co_filename}:{frames[-1].f_lineno}"
    _native.fail(f"a hook failed at {place}: {error!r}")


def unseen() -> Any:
    """A context in which our own tensor operations reach no dispatch mode."""
    return _C._DisableTorchDispatch()


class Mode(TorchDispatchMode):
    """A dispatch mode that passes on whatever it is given, and neither loads the compiler nor switches it off."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True


def is_tracing() -> bool:
    """Whether PyTorch is running the program's code only to build a graph of it."""
    if _C._len_torch_dispatch_stack() and any(_C._get_dispatch_mode(key) is not None for key in _TRACING_MODES):
        return True
    symbolic = sys.modules.get("torch.fx._symbolic_trace")
    return bool(_C._is_tracing() or getattr(symbolic, "_is_fx_tracing_flag", False))


@never_compiled
def is_compiler_on() -> bool:
    """Whether this is inside a function that torch.compile was given."""
    compiler = _frames.set_eval_frame(None)
    _frames.set_eval_frame(compiler)
    return compiler is not None


def in_backward() -> bool:
    return bool(_C._current_graph_task_id() != -1)
