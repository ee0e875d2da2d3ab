"""Scanning, between steps and at the exit, the state that no probe covers at each call.

That is large caches, which a kernel may write unseen, and the buffers and attributes of modules in compiled code that
has no probes. The larger a tensor is, the rarer are its scans.
"""

import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import torch

from tcgd import _native, _torch
from tcgd._base import _wrapping
from tcgd._model import _calls, _globals, _sites
from tcgd._model._sites import Site
from tcgd._state import _process
from tcgd._stop import _events
from tcgd._tracking import _captures, _dummy_runs

#: On average, a step scans so much of each tensor.
_BYTES_PER_STEP = 256 << 10
_ANY_WRITER = _events.Notes(producers=(_native.SITE_UNKNOWN,))


@dataclass(slots=True)
class _Entry:
    site: Site
    member: str
    role: str
    fetch: Callable[[], object]
    #: Its module's own probes take over once it has those.
    is_stand_in: bool = False
    scanned: "weakref.ref[torch.Tensor] | None" = None
    dummy_runs: int = 0  # their count at that scan
    steps_to_wait: int = 0
    at_call: int = 0  # the tensor's identity when the outermost call began


#: By the probe's site, member and role.
entries: dict[tuple[Site, str, str], _Entry] = {}
_caches: "weakref.WeakValueDictionary[int, torch.Tensor]" = weakref.WeakValueDictionary()


def _may_scan() -> bool:
    return bool(_process.wants) and not (_captures.open_count or _calls.thread.is_dummy_run)


def _scan(entry: _Entry, tensor: torch.Tensor) -> None:
    """A cache may hold anything when it has been bound anew, or after a dummy run."""
    is_new = entry.scanned is None
    if entry.scanned is not None and entry.role != "buffer":
        is_new = entry.scanned() is not tensor or entry.dummy_runs != _dummy_runs.count
    entry.scanned, entry.dummy_runs = weakref.ref(tensor), _dummy_runs.count
    entry.steps_to_wait = tensor.nbytes // _BYTES_PER_STEP
    flags = _native.GUARD_ONLY | is_new * _native.FIRST_SIGHT
    call = _calls.outside(entry.site)
    _events.observe_all(call, entry.member, _native.FORWARD, [(entry.role, tensor)], flags, _ANY_WRITER)


def _add(entry: _Entry) -> None:
    value = entry.fetch()
    entries[entry.site, entry.member, entry.role] = entry
    entry.at_call = id(value)
    if isinstance(value, torch.Tensor) and _may_scan():
        _scan(entry, value)


def add_cache(site: Site, member: str, role: str, cache: torch.Tensor) -> None:
    """One that several modules reach is scanned for the first of them."""
    if _caches.get(id(cache)) is not cache:
        _caches[id(cache)] = cache
        _add(_Entry(site, member, role, weakref.ref(cache)))


def _member_of(site: Site, name: str, role: str) -> object:
    module = site.module
    return None if module is None else (_torch.buffers_of(module) if role == "buffer" else vars(module)).get(name)


def add_hidden(module: torch.nn.Module) -> None:
    """It is about to run in compiled code, where it and its parts may get no probes."""
    for part in module.modules():
        site = _sites.known(part)
        if site is None or site.has_been_called:
            continue
        for role, members in ("buffer", _torch.buffers_of(part)), ("attr", vars(part)):
            for name, value in list(members.items()):
                if _globals.is_cache(value) and (site, name, role) not in entries:
                    _add(_Entry(site, name, role, functools.partial(_member_of, site, name, role), is_stand_in=True))


def before_step(is_last: bool = False) -> None:
    """Before an outermost call or replay."""
    may_scan = _may_scan()
    for key, entry in list(entries.items()):
        value = entry.fetch()
        entry.at_call = id(value)
        if value is None or (entry.is_stand_in and entry.site.has_been_called):
            entries.pop(key, None)
        elif may_scan and isinstance(value, torch.Tensor) and _globals.is_cache(value):
            entry.steps_to_wait -= 1
            if entry.steps_to_wait < 0 or is_last:
                _scan(entry, value)


def after_call() -> None:
    """An attribute that a call replaces may be mere scratch."""
    for key, entry in list(entries.items()):
        if entry.is_stand_in and entry.role == "attr" and id(entry.fetch()) != entry.at_call:
            entries.pop(key, None)


@_wrapping.shielded
def after_fork() -> None:
    """The child has probes of its own, and no device."""
    for key, entry in list(entries.items()):
        entry.scanned, entry.steps_to_wait = None, 0
        if isinstance(value := entry.fetch(), torch.Tensor) and not value.is_cpu:
            del entries[key]
