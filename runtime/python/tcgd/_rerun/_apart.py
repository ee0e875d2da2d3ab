"""Running some work apart from the program, which finds its tensors, objects, random numbers and files as they were.

The work gets a thread of its own, which the kernel keeps from files and from other processes. That thread is in a
forked child, unless the work needs a GPU or autograd refuses that. Then it is in this process, and what it writes is
put back.
"""

import _thread
import contextlib
import contextvars
import errno
import os
import pickle
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

import torch

from tcgd import _native, _torch
from tcgd._base import _tensors
from tcgd._model import _calls
from tcgd._rerun._journal import Journal
from tcgd._source import _lines, _origins
from tcgd._state import _process
from tcgd._torch import _compile
from tcgd._tracking import _captures, _tape

_T = TypeVar("_T")

#: As in runtime/probe/rules/rerun.c.
_PATIENCE, _IDLE = 120, 5
_UNSAFE = "the program's files could not be kept from it"
#: That is so once it has threads for a GPU, or for the one that the compiler makes up.
_FORK_REFUSED = "autograd refuses a forked child"
_MAX_REASON = 400
#: A thread with a frame in one of these files of ours is inside a module, an update or a backward pass.
_WRAPPERS = "modules.py", "optimizers.py", "backward.py"


class Obstacle(BaseException):
    """The work cannot be done again. The message says why, of an "it". The program's `except Exception` lets it by."""


class _Guard(_torch.DispatchMode):
    """It refuses what would reach beyond the rerun, and in the program's process saves what is overwritten."""

    def __init__(self, is_forked: bool) -> None:
        super().__init__()
        self.is_forked = is_forked
        self.obstacle = ""
        self.own: set[int] = set()  # the storages that the rerun has made
        self.undo = contextlib.ExitStack()
        self.saved: set[object] = set()

    def refuse(self, reason: str) -> NoReturn:
        """The reason is kept, since TorchScript or the program may turn the exception into another."""
        self.obstacle = self.obstacle or reason
        raise Obstacle(self.obstacle)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operation = _origins.Operation(func, args, kwargs or {})
        if self.obstacle or "c10d" in getattr(func, "namespace", ""):
            self.refuse(f"it talks to other ranks ({func}), which are not running it again")
        devices = [tensor.device for _, tensor in operation.arguments] + [operation.kwargs.get("device")]
        if self.is_forked and any(device and device.type not in ("cpu", "meta") for device in devices):
            self.refuse(f"it uses a device ({func})")
        for tensor in operation.written():
            is_statistic = any(tensor is each for each in operation.statistics())
            self._before_write(operation, tensor, torch.is_grad_enabled() and not is_statistic)
        if not self.is_forked and (generator := operation.kwargs.get("generator")) is not None:
            self.undo.callback(generator.set_state, generator.get_state())
        result = func(*args, **operation.kwargs)
        if not self.is_forked:
            self.own.update(map(_origins.storage_of, operation.made(result)))
        return result

    def _before_write(self, operation: _origins.Operation, tensor: torch.Tensor, with_grad: bool) -> None:
        storage = _origins.storage_of(tensor)
        if storage in self.own:
            return
        if storage and tensor.is_cpu and tensor.untyped_storage().is_shared():
            self.refuse(f"it writes to shared memory ({operation.func})")
        if self.is_forked:
            return
        joins_graph = with_grad and any(each.requires_grad for _, each in operation.arguments)
        if not storage or not operation.makes_values or joins_graph:
            self.refuse(f"it changes a tensor of the program's in a way that could not be undone ({operation.func})")
        if (key := (id(tensor), tensor.data_ptr())) not in self.saved:
            self.saved.add(key)
            self.undo.callback(_put_back, tensor, tensor.clone(), _tensors.version_of(tensor))


def _put_back(tensor: torch.Tensor, values: torch.Tensor, version: int | None) -> None:
    with torch.inference_mode(tensor.is_inference() or values.is_inference()), torch.no_grad():
        tensor.copy_(values)
    if version is not None:
        _torch.set_version(tensor, version)


class _Muted:
    """Stands for sys.stdout or sys.stderr, and drops what one thread writes."""

    def __init__(self, stream: Any) -> None:
        self.stream, self.thread = stream, _thread.get_ident()

    def __getattr__(self, name: str) -> Any:
        is_dropped = name in ("write", "writelines", "flush") and _thread.get_ident() == self.thread
        return (lambda *_: 0) if is_dropped else getattr(self.stream, name)


@contextlib.contextmanager
def _undone(guard: _Guard) -> Iterator[None]:
    generators = [torch.default_generator]
    with contextlib.ExitStack() as stack:
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            generators += torch.cuda.default_generators
            # This thread has the default stream, and the program may use others.
            torch.cuda.synchronize()
            stack.callback(torch.cuda.synchronize)
        for generator in generators:
            stack.callback(generator.set_state, generator.get_state())
        stack.enter_context(contextlib.redirect_stdout(_Muted(sys.stdout)))
        stack.enter_context(contextlib.redirect_stderr(_Muted(sys.stderr)))
        stack.enter_context(guard.undo)
        yield


class _Local(threading.local):
    journal: Journal | None = None
    is_own_work = False


local = _Local()


@contextlib.contextmanager
def own_work() -> Iterator[None]:
    """What runs here is not the program's: it makes the rerun's inputs, or looks at its results."""
    profile, before = sys.getprofile(), local.is_own_work
    sys.setprofile(None)
    local.is_own_work = True
    try:
        yield
    finally:
        local.is_own_work = before
        sys.setprofile(profile)


def before_accumulating() -> None:
    """A backward pass that adds to the leaves' gradients also runs their hooks, and no dispatch mode sees either."""
    if local.journal is not None:
        local.journal.refuse("it starts a backward pass of its own, whose gradients could not be taken back")


@contextlib.contextmanager
def under(settings: _tape.Settings) -> Iterator[None]:
    """The work must run all of the program's code inside this."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(settings.inference))
        stack.enter_context(torch.set_grad_enabled(settings.with_grad))
        # Backward then runs on this thread for every device. Entering inference_mode() resets it.
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        for device, dtype in settings.autocast:
            stack.enter_context(torch.autocast(device, dtype))
        for mode in settings.modes:
            _torch.push_function_mode(mode)
            stack.callback(_torch.pop_function_mode)
        try:
            sys.setprofile(local.journal.profile if local.journal else None)
            yield
        finally:
            sys.setprofile(None)


def _reason_for(error: BaseException) -> str:
    if isinstance(error, OSError) and error.errno == errno.EROFS:
        return f"it writes to the file {error.filename}"
    if isinstance(error, OSError) and error.errno == errno.EPERM:
        return "it talks to another process"
    if isinstance(error, RuntimeError) and "fork-based multiprocessing" in str(error):
        return _FORK_REFUSED
    return f"its second run raised {error!r}"


class _Thread:
    """It takes on the settings of the thread that makes it. In a forked child, that one has lost its OpenMP workers."""

    def __init__(self, work: Callable[[], Any], is_forked: bool) -> None:
        self.work, self.guard = work, _Guard(is_forked)
        self.threads = torch.get_num_threads()
        self.device = torch.cuda.current_device() if not is_forked and torch.cuda.is_initialized() else None  # type: ignore[no-untyped-call]
        self.result: Any = None
        self.done = threading.Event()
        self.identity = _thread.start_new_thread(contextvars.copy_context().run, (self._run,))

    def _run(self) -> None:
        try:
            if not _native.rerun_confine(not self.guard.is_forked):
                self.guard.refuse(_UNSAFE)
            with contextlib.ExitStack() as stack:
                self._prepare(stack)
                with self.guard:
                    self.result = self.work()
        except BaseException as error:
            self.guard.obstacle = self.guard.obstacle or (
                str(error) if isinstance(error, Obstacle) else _reason_for(error)
            )
        finally:
            self.done.set()

    def _prepare(self, stack: contextlib.ExitStack) -> None:
        _calls.thread.idle = _calls.thread.is_apart = True
        torch.set_num_threads(self.threads)
        if self.device is not None:
            torch.cuda.set_device(self.device)
        if not self.guard.is_forked:
            stack.enter_context(_undone(self.guard))
            local.journal = Journal(self.guard.refuse)
            stack.callback(local.journal.restore)
        if _compile.DYNAMO in sys.modules and hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))

    def wait(self) -> None:
        """A thread cannot be killed. One that is given up ends at its next operation, and puts things back then."""
        start = busy = time.monotonic()
        used = 0.0
        try:
            while not self.done.wait(0.1) and not self.guard.obstacle:
                if _native.is_withdrawn():
                    self.guard.obstacle = "its second run was interrupted"
                before, used = used, time.process_time()
                busy = time.monotonic() if used - before > 0.005 else busy
                if time.monotonic() > min(start + _PATIENCE, busy + 6 * _IDLE):
                    self.guard.obstacle = "its second run took too long, or waits for another thread"
        except BaseException:
            self.guard.obstacle = "its second run was interrupted"
            raise
        finally:
            self.done.wait(_IDLE)


def _in_child(work: Callable[[], Any], fd: int) -> NoReturn:
    try:
        outcome = None, _UNSAFE
        if _native.rerun_detach(fd):
            _process.disable()
            thread = _Thread(work, is_forked=True)
            thread.done.wait()
            outcome = thread.result, thread.guard.obstacle
        with open(fd, "wb") as file:
            pickle.dump(outcome, file)
    finally:
        os._exit(0)


def _run_forked(work: Callable[[], Any]) -> tuple[Any, str]:
    with open(os.memfd_create("tcgd-rerun"), "rb") as file:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about forking with threads
            child = os.fork()
            if not child:
                _in_child(work, file.fileno())
        if obstacle := _native.rerun_await(child):
            return None, obstacle
        try:
            file.seek(0)
            outcome: tuple[Any, str] = pickle.load(file)
        except (EOFError, pickle.UnpicklingError):
            return None, "its second run crashed, or wrote to shared memory"
        return outcome


def _is_another_thread_at_work() -> bool:
    """At a stop in backward on a device, the thread that has started that pass only waits for this one."""
    wrappers = _WRAPPERS[:2] if _torch.in_backward() else _WRAPPERS
    tops = (top for identity, top in sys._current_frames().items() if identity != _thread.get_ident())
    files = (frame.f_code.co_filename for top in tops for frame, _ in traceback.walk_stack(top))
    return any(file.startswith(_lines.OURS) and file.endswith(wrappers) for file in files)


def _run_here(work: Callable[[], Any]) -> tuple[Any, str]:
    if _captures.open_count:
        return None, "a CUDA graph is being captured"
    with _tape.gate:
        if _is_another_thread_at_work():
            return None, "another thread is using a model, and would see its writes"
        thread = _Thread(work, is_forked=False)
        thread.wait()
    return thread.result, thread.guard.obstacle


def run(work: Callable[[], _T], needs_device: bool = False) -> _T:
    """Give the work's result, which must be picklable and hold no tensor, or raise Obstacle."""
    try:
        result, obstacle = _run_here(work) if needs_device else _run_forked(work)
        if obstacle == _FORK_REFUSED:
            result, obstacle = _run_here(work)
    except (OSError, RuntimeError) as error:
        raise Obstacle(f"its second run could not be started ({error})") from None
    if obstacle:
        raise Obstacle(_lines.text(_lines.without_secrets(obstacle)[:_MAX_REASON]))
    return result  # type: ignore[no-any-return]
