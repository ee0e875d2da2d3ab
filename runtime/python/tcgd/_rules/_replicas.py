"""For `break rank-drift`: which parameters have replicas on which ranks."""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from tcgd import _native, _torch
from tcgd._base import _wrapping
from tcgd._model import _calls, _sites
from tcgd._model._sites import Site
from tcgd._state import _job, _process
from tcgd._stop import _debugger, _events, _evidence
from tcgd._tracking import _autograd, _captures

#: The owner and the name of each parameter's probe.
_owner_of_probe: dict[int, tuple[Site, str]] = {}


def is_wanted() -> bool:
    return bool(_process.wants & _native.WANT_REPLICAS)


def declare(members: Iterable[tuple[Site, str, torch.Tensor]]) -> None:
    """Call it before these parameters are observed after an update."""
    world = _job.world()
    numbers: dict[tuple[int, ...], int] = {}

    def number_of(ranks: Iterable[int], group: Any) -> int:
        key = tuple(sorted(ranks))
        if key not in numbers:
            numbers[key] = _native.replicas(key, _torch.collective_count(group))
        return numbers[key]

    known: dict[int, int] = {}
    for reference, _ in list(_sites.by_module.values()) if world else ():
        wrapper = reference()
        if isinstance(wrapper, DistributedDataParallel) and (group := wrapper.process_group) in _torch.groups.pg_map:
            known |= dict.fromkeys(map(id, wrapper.module.parameters()), 0)
            number = number_of(_job.c10d.get_process_group_ranks(group), group)
            known |= dict.fromkeys(map(id, _torch.synchronised_parameters_of(wrapper)), number)
    everyone = functools.cache(lambda: number_of(range(world.size()), world))
    on_mesh = functools.cache(lambda mesh, placements: number_of(*_mesh_replicas(mesh, placements)))
    for site, name, parameter in members:
        probe, assumed = site.probe("param", name), False
        tensor: Any = parameter
        _owner_of_probe[probe] = site, name
        if world is None or getattr(parameter, _torch.IS_FLATTENED, False):
            number = 0
        elif id(parameter) in known:
            number = known[id(parameter)]
        elif type(parameter).__name__ == "DTensor":
            number = on_mesh(tensor.device_mesh, tuple(tensor.placements))
        else:
            number, assumed = everyone(), True
        _native.replica(probe, number, assumed)


def _mesh_replicas(mesh: Any, placements: tuple[Any, ...]) -> tuple[list[int], Any]:
    """The ranks that hold the same shard of a DTensor, and a process group among them."""
    replicated = [placement.is_replicate() for placement in placements]
    coordinate = mesh.get_coordinate()
    if coordinate is None or not any(replicated):
        return [], None
    with _torch.no_dispatch_modes():
        ranks = mesh.mesh[tuple(slice(None) if whole else at for whole, at in zip(replicated, coordinate, strict=True))]
        return ranks.flatten().tolist(), mesh.get_group(replicated.index(True)) if sum(replicated) == 1 else None


def compare(due: int = _native.DRIFT_TO_READ) -> None:
    """Send what has been judged, see what the other ranks have sent, and stop if this rank differs from the rest."""
    if not is_wanted() or _captures.open_count:
        return
    if _native.drift_due() >= due:
        _job.use_store(functools.partial(_job.serve_store, _native.drift_exchange))
    with _process.stop_lock:
        while outcome := _native.drift_judge():
            context: dict[str, object] = {}
            try:
                if outcome > 0:
                    _describe(context, *_owner_of_probe[outcome - 1])
            finally:
                _debugger.commit(context)


def _describe(context: dict[str, object], site: Site, name: str) -> None:
    _evidence.describe(context, _calls.outside(site), site, _autograd.stack())
    parameter = _torch.parameters_of(site.module).get(name) if site.module is not None else None
    if parameter is not None:
        _evidence.keep(site.name("param", name), _native.EVIDENCE_VALUE, parameter)
    _evidence.keep_members(site, but=[parameter])


@_wrapping.shielded
def finish(*args: object, **kwargs: object) -> None:
    """At the exit or a group's destruction, send what a device has held back. The store may be gone: read nothing."""
    if is_wanted():
        _events.drain(_events.PATIENCE)
        compare(_native.DRIFT_TO_SEND)


def install() -> None:
    if _job.c10d:
        _wrapping.wrap(_job.c10d, "destroy_process_group", _wrapping.before(finish), torch.distributed)
