"""For a reference with another layout: sending each step to the other ranks, and stopping at what differs."""

import functools
import os
import time

import torch

from tcgd import _native
from tcgd._base import _wrapping
from tcgd._state import _job, _process
from tcgd._stop import _debugger, _events, _stops
from tcgd._tracking import _captures

#: How long the last steps may take to get through the store, and how long a rank then waits for the other ranks'.
_SECONDS_AT_END, _SECONDS_FOR_OTHERS = 30, 5

_exchange = functools.partial(_job.serve_store, _native.layout_exchange)


def compare(ending: bool = False) -> None:
    """Send the steps that have ended, and judge those for which this rank has come last."""
    is_due = not _captures.open_count and _native.layout_due(ending)
    while is_due:
        has_answered = _job.use_store(_exchange, _SECONDS_AT_END if ending else None)
        with _process.stop_lock:
            if _native.layout_judge():
                _stops.stop()
        is_due = has_answered and _native.layout_due(False)


def _outlast_others() -> None:
    """The store dies with rank 0, unless torchrun's agent has it; and a launcher sees only its own ranks judge."""
    size = str(torch.distributed.get_world_size())
    is_host = torch.distributed.get_rank() == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    if is_host or os.environ.get("LOCAL_WORLD_SIZE", size) != size:
        deadline = time.monotonic() + _SECONDS_FOR_OTHERS
        while _native.layout_is_awaited() and time.monotonic() < deadline:
            time.sleep(0.02)
            _job.use_store(_exchange)


@_wrapping.shielded
def finish(group: object = None, /, *args: object, **kwargs: object) -> None:
    """At the exit, or before the default process group is destroyed."""
    world = _job.world()
    if world is not None and kwargs.get("group", group) in (None, world) and _debugger.is_observed():
        _events.drain(_events.PATIENCE)
        compare(ending=True)
        _outlast_others()


def install() -> None:
    if _job.c10d:
        _wrapping.wrap(_job.c10d, "destroy_process_group", _wrapping.before(finish), torch.distributed)
