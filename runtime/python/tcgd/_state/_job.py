"""This process's rank in a torch.distributed job, the job's store, and its timeouts."""

import _thread
import datetime
import functools
import inspect
import os
import weakref
from collections.abc import Callable
from typing import Any

import torch

from tcgd import _native, _torch
from tcgd._base import _wrapping

#: torch.distributed's own module, which a build of PyTorch may lack.
c10d: Any = torch.distributed.distributed_c10d if torch.distributed.is_available() else None
_STORE_SECONDS = 2
_ABSENT = b"?"
#: The prefixes whose store has failed.
_has_failed: set[str] = set()


class _Membership:
    """One life of the default process group. It keeps neither that nor the program's store alive."""

    count = 0

    def __init__(self, world: Any) -> None:
        _Membership.count += 1
        self.world = weakref.ref(world)
        # torchrun's store outlives both a restart and a group.
        self.prefix = f"tcgd/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}/{_Membership.count}/"
        self.token = 0
        self.group_count = 0
        self.connection: Any = None
        self.idle = _thread.allocate_lock()

    def store(self) -> Any:
        """A socket of its own, where there is one, since the program may be waiting on the other."""
        if self.connection is not None:
            return self.connection
        store = inner = _torch.default_store()
        while hasattr(inner, "underlying_store"):
            inner = inner.underlying_store
        if isinstance(inner, torch.distributed.TCPStore) and hasattr(store, "clone"):  # type: ignore[attr-defined]
            store = self.connection = store.clone()
        return store


_membership: _Membership | None = None


def is_initialized() -> bool:
    return c10d is not None and c10d.is_initialized()


def world() -> Any:
    """The default process group, if the job has other ranks."""
    group = _torch.groups.default_pg if c10d else None
    return group if group is not None and group.size() > 1 and c10d.get_backend(group) != "fake" else None


def use_store(task: Callable[[Callable[[], Any], str], None], patience: int | None = None) -> bool:
    """Use the store from another thread, and give whether that has ended in time. Only one task runs at once.

    With `patience`, it waits so many seconds for an earlier task, and again for this one.
    """
    membership = _membership
    if membership is None or not membership.idle.acquire(timeout=patience or 0):
        return False

    def run() -> None:
        try:
            task(membership.store, membership.prefix)
        finally:
            membership.idle.release()

    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:  # the interpreter is exiting, and starts no more threads
        run()
    if has_ended := membership.idle.acquire(timeout=patience or _STORE_SECONDS):
        membership.idle.release()
    return has_ended


def _perform(store: Any, op: int, key: str, data: bytes) -> int | bytes:
    if op == _native.STORE_READ:
        # Unlike get(), this does not wait for a key that is absent.
        value = store.compare_set(key, _ABSENT, _ABSENT)
        return b"" if value == _ABSENT else bytes(value)
    if op == _native.STORE_COUNT:
        return int(store.add(key, 1))
    if op == _native.STORE_APPEND:
        store.append(key, data)
    elif op == _native.STORE_REMOVE:
        store.delete_key(key)
    elif not store.check([key]):
        store.set(key, data)
    return 0


def serve_store(exchange: Callable[[object], None], store: Callable[[], Any], prefix: str) -> None:
    """With its first argument given, a task that lets one of libtcgd's functions use the store."""

    def perform(op: int, key: str, data: bytes) -> int | bytes:
        try:
            return -1 if prefix in _has_failed else _perform(store(), op, prefix + key, data)
        except Exception:
            # The rounds that are lost are counted. PyTorch would log a warning at each further attempt.
            _has_failed.add(prefix)
            return -1

    exchange(perform)


def announce(first: bool = False) -> None:
    """Tell libtcgd of the job, before the board is opened and whenever there are new groups."""
    global _membership
    group = world()
    if group is None:
        _membership = None
        if first:
            _native.job(-1, _variable("WORLD_SIZE"), _variable("LOCAL_WORLD_SIZE"), 0, 0)
        return
    if _membership is None or _membership.world() is not group:
        _membership = _Membership(group)
        if "TCGD_DEBUGGER" in os.environ and _variable("LOCAL_WORLD_SIZE") != group.size():
            use_store(functools.partial(_agree_on_token, _membership))
    groups = list(_torch.groups.pg_map)
    if first or _membership.group_count != len(groups):
        _membership.group_count = len(groups)
        timeout = min((min(int(each), 2**31 - 1) for one in groups for each in _torch.timeouts_of(one)), default=0)
        _native.job(group.rank(), group.size(), _variable("LOCAL_WORLD_SIZE"), timeout, _membership.token)


def forget() -> None:
    global _membership
    _membership = None


def _variable(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def _agree_on_token(membership: _Membership, store: Callable[[], Any], prefix: str) -> None:
    """The job's launchers recognise each other's dumps by this token."""
    try:
        membership.token = int(store().compare_set(prefix + "token", "", os.urandom(8).hex()), 16)
    except Exception:
        membership.token = 0
    membership.group_count = 0


def hold(seconds: int) -> None:
    """Give every process group that is made from now on at least this timeout."""
    least = datetime.timedelta(seconds=seconds)

    def wrap_making(make: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            call = inspect.signature(make).bind(*args, **kwargs)
            call.arguments["timeout"] = max(call.arguments.get("timeout") or least, least)
            store = call.arguments.get("store")
            # NCCL's first collective in a group waits in the store.
            if isinstance(store, c10d.PrefixStore) and store.timeout < least:
                store.set_timeout(least)
            return make(*call.args, **call.kwargs)

        return run

    if c10d:
        _wrapping.wrap(c10d, _torch.MAKE_GROUP, wrap_making)
