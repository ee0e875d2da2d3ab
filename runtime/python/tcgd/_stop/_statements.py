"""Executing the user's Python in a frame, or among the variables of a `forward` that has returned."""

import contextlib
import dis
import functools
import inspect
import io
import sys
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType

import torch

from tcgd import _native
from tcgd._base import _objects
from tcgd._model._calls import Frame
from tcgd._rerun import _apart, _replay, _tracer
from tcgd._tracking import _tape


class Failure(Exception):
    """Its message is all that the user gets."""


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, Failure) else traceback.format_exception_only(error)[-1].strip()


def parse(text: str) -> CodeType:
    try:
        return compile(text, "<py>", "eval")
    except SyntaxError:
        return compile(text, "<py>", "exec")


def variables_read(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_NAME", "LOAD_GLOBAL"))
    for inner in code.co_consts:
        yield from variables_read(inner) if isinstance(inner, CodeType) else ()


def execute(code: CodeType, frame: FrameType, more: dict[str, object] | None = None) -> None:
    """A comprehension sees only globals, so a function's variables are merged into a copy of those."""
    variables = frame.f_locals
    before = frame.f_globals | (more or {}) | dict(variables)
    names = frame.f_globals if variables is frame.f_globals else dict(before)
    if (value := eval(code, names)) is not None:
        print(repr(value))
    for name, value in names.items():
        if names is not variables and (name not in before or before[name] is not value):
            variables[name] = value


def _in_rerun(code: CodeType, stand_in: FrameType, call: Frame, settings: _tape.Settings) -> tuple[str, str]:
    """What the statement prints, and its error. A frame that is held keeps its variables when it returns."""
    module, frames = call.call.site.module, list[FrameType]()
    forward = None if module is None else getattr(inspect.unwrap(module.forward), "__code__", None)
    sys.settrace(lambda frame, *_: frames.append(frame) if frame.f_code is forward else None)
    try:
        result = _replay.call_again(call, settings)
    finally:
        sys.settrace(None)
    if not frames or _native.LIKENESS_IDENTICAL not in map(_tracer.match, _objects.tensors_in(result)):
        raise _apart.Obstacle("its second run did not give the stop's tensor")
    with contextlib.redirect_stdout(io.StringIO()) as output, torch.no_grad():
        try:
            execute(code, frames[0], dict(stand_in.f_locals))
        except Exception as error:
            return output.getvalue(), describe(error)
    return output.getvalue(), ""


def execute_after_rerun(code: CodeType, stand_in: FrameType, call: Frame | None, variable: str) -> None:
    """The call runs again in a forked copy of the program, and must give the stop's tensor bit for bit."""
    try:
        if call is None or not _native.why_open():
            raise _apart.Obstacle("its inputs are gone")
        output, failure = _apart.run(functools.partial(_in_rerun, code, stand_in, call, _tape.settings()))
    except _apart.Obstacle as obstacle:
        raise Failure(f"`{variable}` went when `forward` returned, and that cannot be run again: {obstacle}") from None
    print(output, end="")
    if failure:
        raise Failure(failure)
