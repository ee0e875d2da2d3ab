"""What a module holds while it is called: its weights, buffers, attributes and global caches, for `break nonfinite`."""

import torch
from torch import nn

from tcgd import _native, _torch
from tcgd._base import _tensors
from tcgd._hooks import _cache_writes, _periodic_scans
from tcgd._model import _globals, _registry
from tcgd._model._calls import Frame
from tcgd._model._sites import Site
from tcgd._state import _process
from tcgd._stop import _events
from tcgd._tracking import _captures, _provenance

#: A larger buffer is scanned after a call only if its version says that it has been written to.
_SMALL_BUFFER = 1 << 14


def _guard(frame: Frame, name: str, role: str, tensor: torch.Tensor, flags: int = 0) -> None:
    _events.observe_all(frame.call, name, frame.phase, [(role, tensor)], _native.GUARD_ONLY | flags)


def _changed_buffers(site: Site, module: nn.Module) -> _tensors.Named:
    """Batch norm's kernels write their statistics without counting a version."""
    buffers = [
        (name, buffer)
        for name, buffer in _torch.buffers_of(module).items()
        if buffer is not None and buffer.is_floating_point() and not isinstance(buffer, nn.UninitializedBuffer)
    ]
    before, site.buffer_stamps = site.buffer_stamps, (now := _tensors.stamps(buffers))
    return [
        (name, buffer)
        for name, buffer in buffers
        if now[name] != before.get(name)
        or ((module.training or now[name][1] is None) and buffer.numel() <= _SMALL_BUFFER)
    ]


def observe_first_call(frame: Frame, module: nn.Module) -> None:
    """Check what a module starts with. In training its parameters are seen at each update."""
    site = frame.call.site
    site.first_calls += 1
    site.reach = _globals.reach_of(type(module))
    if site.compiled and site.first_calls == 1 and not _process.wants & _native.WANT_INSIDE_COMPILED:
        _periodic_scans.add_hidden(module)
    # The first call may make a table or a cache.
    known = site.attributes if site.first_calls > 1 else []
    site.attributes = [name for name, value in vars(module).items() if isinstance(value, torch.Tensor)]
    if _captures.open_count:
        return
    for name in site.attributes:
        if name not in known and (tensor := vars(module)[name]).is_floating_point():
            _guard(frame, name, "attr", tensor, _native.FIRST_SIGHT)
    if site.first_calls > 1:
        return
    site.buffer_stamps = {}
    for name, buffer in _changed_buffers(site, module):
        _guard(frame, name, "buffer", buffer, _native.FIRST_SIGHT)
    for name, parameter in list(_registry.owned_by(site).items()):
        # A device's stop comes late, when an update may have spoiled all of them.
        if parameter is not None and (parameter.is_cuda or not _registry.has_optimizer):
            _guard(frame, name, "param", parameter, _native.FROZEN)


def observe_buffers(frame: Frame, module: nn.Module) -> None:
    """Check those that a call may have written to."""
    for name, buffer in _changed_buffers(frame.call.site, module):
        mark = _provenance.get(buffer)
        is_meant = mark is not None and mark.cause is _provenance.Cause.DELIBERATE and not _captures.open_count
        _guard(frame, name, "buffer", buffer, is_meant * _native.EXCUSED)


def _follow_large_cache(frame: Frame, member: str, role: str, cache: torch.Tensor) -> None:
    _cache_writes.follow(frame, member, role, cache)
    _periodic_scans.add_cache(frame.call.site, member, role, cache)


def _is_too_large_for_a_graph(cache: torch.Tensor) -> bool:
    return bool(_captures.open_count) and cache.numel() * cache.element_size() > _globals.MAX_BYTES


def observe_new_caches(frame: Frame, module: nn.Module, now: dict[str, _tensors.Stamp]) -> None:
    """Check what the attributes start with that were replaced between calls, as an engine binds its KV cache."""
    for name in now if _captures.open_count else ():
        if (tensor := vars(module)[name]).is_floating_point() and _is_too_large_for_a_graph(tensor):
            _follow_large_cache(frame, name, "attr", tensor)
    for name, (identity, _) in frame.call.site.attribute_stamps.items():
        is_new = name in now and now[name][0] != identity
        if is_new and (tensor := vars(module)[name]).is_floating_point() and not _is_too_large_for_a_graph(tensor):
            _guard(frame, name, "attr", tensor, _native.FIRST_SIGHT)


def observe_caches(frame: Frame, module: nn.Module, before: dict[str, _tensors.Stamp]) -> None:
    """Check the attributes that a call has written in place. One that it replaces may be mere scratch."""
    site = frame.call.site
    site.attribute_stamps = site.stamp_attributes()
    for name, (identity, version) in site.attribute_stamps.items():
        was = before.get(name)
        if was and was[0] == identity and (version is None or version != was[1]):
            cache = vars(module)[name]
            if not _is_too_large_for_a_graph(cache):
                _guard(frame, name, "attr", cache)


def _guard_global(frame: Frame, role: str, tensor: torch.Tensor, flags: int = 0) -> None:
    """A large one on the host is mostly a constant table, and scanning that would take longer than the call."""
    site = frame.call.site
    if tensor.is_cpu and tensor.numel() > _SMALL_BUFFER and (version := _tensors.version_of(tensor)) is not None:
        if site.global_stamps.get(role) == (id(tensor), version):
            site.skipped_globals.add(role)
            return
        site.global_stamps[role] = id(tensor), version
    site.skipped_globals.discard(role)
    _guard(frame, _globals.MEMBER, role, tensor, flags)


def observe_globals_before(frames: list[Frame], module: nn.Module, reach: _globals.Reach) -> None:
    """Check what the global caches of the innermost call start with. Its caller may have just written one."""
    reach.count_call(type(module))
    if not reach.routes:
        return
    frame, (tensors, large) = frames[-1], reach.split()
    for role, tensor in large:
        _follow_large_cache(frame, _globals.MEMBER, role, tensor)
    frame.globals = {id(tensor): role for role, tensor in tensors}
    for role, tensor in tensors:
        for outer in reversed(frames[:-1]):
            if outer.globals and id(tensor) in outer.globals:
                _guard_global(outer, outer.globals[id(tensor)], tensor)
                break
        _guard_global(frame, role, tensor, _native.FIRST_SIGHT)


def observe_globals_after(frame: Frame, reach: _globals.Reach, before: dict[int, str]) -> None:
    for role, tensor in reach.scanned():
        if before.get(id(tensor)) == role:
            _guard_global(frame, role, tensor)
