"""Stopping at a hazard to a CUDA graph."""

import json
from typing import Any

from tcgd import _native
from tcgd._source import _stacks
from tcgd._stop import _events, _stops
from tcgd._tracking import _captures


def report(number: int, hazard: dict[str, Any], name: str = "", before_replay: bool = False, **stacks: object) -> None:
    """Fire `break graph` for the graph of that number. `name` is that of the probe concerned."""
    _events.drain(_events.PATIENCE)
    capture = _captures.by_number.get(number)
    stacks["captured"] = capture and _stacks.describe(capture.stack)
    known = {key: stack for key, stack in stacks.items() if stack}
    if _native.graph_fault(number, name, before_replay, json.dumps(hazard | {"stacks": known})):
        _stops.stop()
