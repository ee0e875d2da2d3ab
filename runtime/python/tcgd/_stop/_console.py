"""`py` and `pdb`, and `print` of what a stop has not kept: answering from the frames of the stopped thread."""

import _thread
import contextlib
import ctypes
import io
import threading
from collections.abc import Iterator, MutableMapping
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

import torch

from tcgd import _native, _torch
from tcgd._base import _wrapping
from tcgd._model import _calls
from tcgd._source import _lines
from tcgd._stop import _frames, _statements

QUESTIONS = "py", "pdb", "tensor"
_MAX_OUTPUT = 1 << 20
_WATCH_PERIOD = 0.05
#: The commands of pdb's that run the program, trace it, or read input of their own.
_REFUSED = frozenset(
    "do_" + name
    for names in ("step next until return jump continue run quit EOF", "break tbreak debug interact commands")
    for name in names.split()
)


@contextlib.contextmanager
def _unobserved() -> Iterator[None]:
    """With gradients on, an operation would add to what a checkpoint expects to recompute."""
    thread = _calls.thread
    idle, updating = thread.idle, thread.updating
    thread.idle, thread.updating = True, [None]
    _native.mute(True)
    try:
        with torch.no_grad(), _torch.no_dispatch_modes() if _torch.dispatch_modes() else contextlib.nullcontext():
            yield
    finally:
        _native.mute(False)
        thread.idle, thread.updating = idle, updating


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """Raise KeyboardInterrupt here if the debugger stops waiting. A signal might reach the program instead."""
    own, is_done, has_left = ctypes.c_ulong(_thread.get_ident()), threading.Event(), threading.Event()

    def watch() -> None:
        while not is_done.wait(_WATCH_PERIOD):
            if _native.is_withdrawn():
                ctypes.pythonapi.PyThreadState_SetAsyncExc(own, ctypes.py_object(KeyboardInterrupt))
                break
        has_left.set()

    _thread.start_new_thread(watch, ())
    try:
        yield
    finally:
        is_done.set()
        has_left.wait()


class Console:
    """It lasts for one stop, and does nothing before its first question."""

    def __init__(self, error: BaseException | None) -> None:
        self.error = error
        self.frames: _frames.Frames | None = None
        self.pdb: Any = None
        self.output = io.StringIO()

    def close(self) -> None:
        """The frames lead back to this, so only a garbage collection would free their tensors."""
        if self.pdb is not None:
            vars(self.pdb).clear()
        if self.frames is not None:
            for frame, _ in self.frames.stack:
                frame.f_globals.pop("__pdb_convenience_variables", None)
            self.frames.stack.clear()
            self.frames.calls.clear()
        self.error = self.frames = self.pdb = None

    def answer(self, question: dict[str, Any]) -> dict[str, object]:
        return _wrapping.shielded(self._answer)(question["ask"], question["text"], question.get("in_gdb", False)) or {
            "obstacle": "tcgd has failed"
        }

    def _answer(self, question: str, text: str, in_gdb: bool) -> dict[str, object]:
        frames = self.frames = self.frames or _frames.find(self.error)
        if question == "tensor":
            _frames.keep_requested(frames, self._scopes(frames), text)
            return {"output": ""}
        # gdb takes Ctrl-C itself, and would announce each new thread.
        failure, watcher = None, contextlib.nullcontext() if in_gdb else _interruptible()
        self.output.seek(self.output.truncate(0))
        try:
            with redirect_stdout(self.output), redirect_stderr(self.output), _unobserved(), watcher:
                (self._execute if question == "py" else self._give_to_pdb)(frames, text)
        except BaseException as error:
            failure = _statements.describe(error)
        output = self.output.getvalue()
        if len(output) > _MAX_OUTPUT:
            output = f"{output[:_MAX_OUTPUT]}\nAnd {len(output) - _MAX_OUTPUT} more characters."
        return {"output": _lines.text(output), "error": failure and _lines.text(failure)}

    def _index(self, frames: _frames.Frames) -> int:
        return frames.culprit if self.pdb is None else int(self.pdb.curindex)

    def _scopes(self, frames: _frames.Frames) -> Iterator[MutableMapping[str, object]]:
        """The variables of the chosen frame, and then of its callers."""
        for frame, _ in frames.stack[self._index(frames) :: -1]:
            yield from (frame.f_locals, frame.f_globals)

    def _lost_variable(self, frames: _frames.Frames, text: str) -> str | None:
        """One that the statement reads, and that the culprit's `forward` had before it returned."""
        frame = frames.stack[frames.culprit][0]
        with contextlib.suppress(SyntaxError, ValueError):
            read = _statements.variables_read(_statements.parse(text)) if self._index(frames) == frames.culprit else ()
            return next((name for name in read if name in frames.lost and name not in frame.f_locals), None)
        return None

    def _execute(self, frames: _frames.Frames, text: str) -> None:
        code, frame = _statements.parse(text), frames.stack[self._index(frames)][0]
        if variable := self._lost_variable(frames, text):
            _statements.execute_after_rerun(code, frame, frames.returned, variable)
        else:
            _statements.execute(code, frame)

    def _give_to_pdb(self, frames: _frames.Frames, text: str) -> None:
        if self.pdb is None:
            import pdb

            debugger: Any = pdb.Pdb(stdin=io.StringIO(), stdout=self.output, nosigint=True, readrc=False)
            debugger.get_stack = lambda *_: (frames.stack, frames.culprit)
            debugger.do_frame = lambda _: debugger.print_stack_entry(frames.stack[debugger.curindex])
            debugger.reset()
            debugger.setup(frames.stack[frames.culprit][0], None)
            self.pdb = debugger
        line = self.pdb.precmd(text)
        name, argument, _ = self.pdb.parseline(line)
        command = getattr(self.pdb, f"do_{name}", None)
        statement = argument if name in ("p", "pp") else "" if command else line.removeprefix("!")
        if getattr(command, "__name__", "") in _REFUSED:
            print("*** pdb only looks at a stop. For a variable of that name, use `p`.")
        elif self._lost_variable(frames, statement):
            try:
                self._execute(frames, statement)
            except _statements.Failure as failure:
                print("***", failure)
        else:
            self.pdb.onecmd(line)
        if self.pdb.cmdqueue:  # what follows `;;`
            self._give_to_pdb(frames, self.pdb.cmdqueue.pop(0))
