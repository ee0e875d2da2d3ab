"""Leaving as if by sys.exit when the debugger ends the program. repl/target/ending.c is the other side.

Only a signal wakes a main thread that waits, so every launched Python has these handlers, with or without torch.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would import enum into every process
import _thread
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from threading import Thread
    from types import FrameType

_EXIT_SIGNAL, _HOLD_SIGNAL = _signal.SIGRTMAX - 2, _signal.SIGRTMAX - 3
_HOLD_SECONDS, _HOLD_SECONDS_WITH_WORKERS, _DAEMON_SECONDS = 60, 2, 5
_POLL_SECONDS = 0.01

#: This process's id, once its main thread has been told to exit, and once it is exiting. A forked child's differs.
_told = _leaving = 0
#: An exception is about to end the main thread, which therefore needs no other.
is_failing = False


def listen() -> None:
    try:
        _signal.signal(_HOLD_SIGNAL, _on_hold)
        _signal.signal(_EXIT_SIGNAL, _on_exit)
    except ValueError:  # this is not the main thread of the main interpreter
        return


def exit_from_stop() -> None:
    """Unwind the thread that is at a stop. If that is not the main one, the debugger's signal unwinds that too."""
    threading = sys.modules["threading"]
    thread = next((each for each in threading.enumerate() if each.ident == _thread.get_ident()), None)
    if thread is threading.main_thread():
        _exit_main()
        return
    if thread is not None and thread.daemon:
        _join_at_exit(thread)
    raise SystemExit(_status())


def _status() -> int:
    """Launchers kill a job's other ranks as soon as one of them fails."""
    return 0 if "RANK" in os.environ or "LOCAL_RANK" in os.environ else 1


def _is_shutting_down() -> bool:
    return bool(getattr(sys.modules.get("threading"), "_SHUTTING_DOWN", False))


def _exit_main(is_unwinding: bool = False) -> None:
    """It raises once: a second exception would cut the program's cleanup short."""
    global _leaving
    if _leaving == os.getpid():
        return
    _leaving = os.getpid()
    # Python resets its handlers before it closes files, and these signals are then fatal.
    _signal.signal(_EXIT_SIGNAL, _signal.SIG_IGN)
    _signal.signal(_HOLD_SIGNAL, _signal.SIG_IGN)
    if not is_unwinding and not is_failing and not _is_shutting_down():
        raise SystemExit(_status())


def _on_exit(number: int, frame: "FrameType | None") -> None:
    global _told
    _told = os.getpid()
    _disarm_sigterm()
    _, error, trace = sys.exc_info()
    if isinstance(error, SystemExit) or (frame and frame.f_code.co_name == "_shutdown" and frame.f_back is None):
        _exit_main(is_unwinding=True)
    # Otherwise the program's own `except` or `finally` may be running, as when another rank has left a collective.
    # The signal is repeated, in case the program then goes on.
    elif trace is None or trace.tb_frame.f_globals.get("__name__", "").partition(".")[0] in ("torch", "tcgd"):
        _join_again_at_exit(frame)
        _exit_main()


def _disarm_sigterm() -> None:
    """A parent that exits terminates its workers, which by then are in the middle of their own cleanup."""
    pid = os.getpid()

    def handle(number: int, frame: "FrameType | None") -> None:
        if os.getpid() != pid:  # a child that has been forked since
            _signal.signal(number, _signal.SIG_DFL)
            _signal.raise_signal(number)

    _signal.signal(_signal.SIGTERM, handle)


def _on_hold(number: int, frame: "FrameType | None") -> None:
    """A launcher waits while its children exit: it would kill them on its own way out, or start the next."""
    multiprocessing = sys.modules.get("multiprocessing")
    # Workers may need their parent's queues in order to finish, and it joins them when it exits.
    has_workers = multiprocessing is not None and multiprocessing.active_children()
    deadline = time.monotonic() + (_HOLD_SECONDS_WITH_WORKERS if has_workers else _HOLD_SECONDS)
    _join_again_at_exit(frame)
    while _told != os.getpid() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    _on_exit(number, None)


def _join_again_at_exit(frame: "FrameType | None") -> None:
    """Before Python 3.13, an exception in join() marks the thread as finished, and nothing waits for it at exit."""
    if frame is not None and frame.f_code.co_name == "_wait_for_tstate_lock":
        _join_at_exit(frame.f_locals["self"])


def _join_at_exit(thread: "Thread") -> None:
    """Wait for a thread before the atexit handlers run. A daemon may swallow the exception and never finish."""
    threading = sys.modules["threading"]

    def wait() -> None:
        deadline = time.monotonic() + (_DAEMON_SECONDS if thread.daemon else float("inf"))
        while thread in threading.enumerate() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    if not _is_shutting_down():
        threading._threading_atexits.append(wait)
