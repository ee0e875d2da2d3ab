"""Wrapping PyTorch's functions so that the program does not notice, and taking the wrappers out again."""

import contextlib
import functools
import gc
import itertools
import sys
import traceback
import weakref
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch

from tcgd import _native, _torch
from tcgd._startup import _imports

_P = ParamSpec("_P")
_R = TypeVar("_R")
_Function = Callable[..., Any]

_INHERITED = object()
#: A hook that meets the recursion limit with fewer frames of its own was called close to it.
_MAX_HOOK_DEPTH = 100
_set_eval_frame, _no_function_modes = _torch.set_eval_frame, _torch.no_function_modes
_is_dynamo_compiling = torch.compiler.is_dynamo_compiling
#: Each replaced attribute: its owner and name, and the wrapper, which holds the original. It keeps nothing alive.
_wrapped: list[tuple["weakref.ref[Any]", str, "weakref.ref[Any]"]] = []
#: Every other change that installing the hooks makes adds its reversal here.
undo = contextlib.ExitStack()


def wrap(owner: object, name: str, make_wrapper: Callable[[Any], _Function], *importers: object) -> None:
    """The wrapper takes on the function's name, and is never compiled. `importers` have the function by that name."""
    function = getattr(owner, name)
    wrapper: Any = functools.wraps(function)(_torch.never_compiled(make_wrapper(function)))
    wrapper._tcgd_replaces = vars(owner).get(name, _INHERITED)
    for each in owner, *importers:
        _wrapped.append((weakref.ref(each), name, weakref.ref(wrapper)))
        setattr(each, name, wrapper)


def before(hook: _Function) -> Callable[[_Function], _Function]:
    """For wrap(): pass each call's arguments to the hook first, unless Dynamo is tracing the call."""

    def make_wrapper(function: _Function) -> _Function:
        def run(*args: Any, **kwargs: Any) -> Any:
            if not _is_dynamo_compiling():
                hook(*args, **kwargs)
            return function(*args, **kwargs)

        return run

    return make_wrapper


def after(hook: _Function) -> Callable[[_Function], _Function]:
    """As before(), once the call has returned."""

    def make_wrapper(function: _Function) -> _Function:
        def run(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            if not _is_dynamo_compiling():
                hook(*args, **kwargs)
            return result

        return run

    return make_wrapper


def with_result(hook: _Function) -> Callable[[_Function], _Function]:
    """As after(), but the hook gets the result first, and the keywords' values by position."""

    def make_wrapper(function: _Function) -> _Function:
        def run(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            hook(result, *args, *kwargs.values())
            return result

        return run

    return make_wrapper


def on_import(module: str, install: Callable[[], object]) -> None:
    undo.callback(_imports.after_import(module, install))


def instances_of(kind: type[_R]) -> list[_R]:
    """For what was made before the hooks were installed. Unlike isinstance(), it runs none of an object's own code."""
    return [item for item in gc.get_objects() if issubclass(type(item), kind)]


def on_death(thing: _R, callback: _Function, *args: object) -> "weakref.ref[_R]":
    """A weak reference that calls back, with itself last. Not at the exit, where Python clears the modules' globals."""
    is_finalizing = sys.is_finalizing
    return weakref.ref(thing, _torch.never_compiled(lambda reference: is_finalizing() or callback(*args, reference)))


def is_wrapped(owner: object, name: str) -> bool:
    """Whether our wrapper is the outermost on that attribute, be it inherited."""
    current = getattr(owner, name)
    return any(wrapper() is current for _, _, wrapper in _wrapped)


def unwrap_all() -> None:
    """A wrapper that the program has since wrapped in turn has to stay, and does nothing without a board."""
    while _wrapped:
        reference, name, weak_wrapper = _wrapped.pop()
        owner, wrapper = reference(), weak_wrapper()
        if owner is None or wrapper is None or vars(owner).get(name) is not wrapper:
            continue
        if wrapper._tcgd_replaces is _INHERITED:
            delattr(owner, name)
        else:
            setattr(owner, name, wrapper._tcgd_replaces)


def shielded(function: Callable[_P, _R]) -> Callable[_P, _R | None]:
    """Run a hook's work outside torch.compile and __torch_function__. A fault is reported, and gives None."""

    @functools.wraps(function)
    @_torch.never_compiled
    def run(*args: _P.args, **kwargs: _P.kwargs) -> _R | None:
        compiler = _set_eval_frame(None)
        try:
            with _no_function_modes():
                return function(*args, **kwargs)
        except Exception as error:
            _report(error)
            return None
        finally:
            _set_eval_frame(compiler)

    return run


def _report(error: Exception) -> None:
    """Report a fault of the hooks. The program sees what comes from its own recursion, or from its signal handler."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, RecursionError) and len(frames) < _MAX_HOOK_DEPTH:
        raise error
    # A handler is given the frame that it interrupted.
    if any(local is frame for frame, callee in itertools.pairwise(frames) for local in callee.f_locals.values()):
        raise error
    location = f"{frames[-1].f_code.co_filename}:{frames[-1].f_lineno}"
    _native.fail(f"a hook failed at {location}: {error!r}")


@_torch.never_compiled
def is_compiler_on() -> bool:
    """Whether this is inside a function that torch.compile was given."""
    compiler = _set_eval_frame(None)
    _set_eval_frame(compiler)
    return compiler is not None
