"""tcgd's explicit API, for tensors that no module handles.

Importing it makes the process one that `tcgd-repl attach` can join without ptrace.
"""

from tcgd._startup import _start

TYPE_CHECKING = False  # the typing module would slow the start of every process below the launcher
if TYPE_CHECKING:
    from tcgd._api._graph_update import GraphUpdateError, update_graph
    from tcgd._api._points import Bundle, Comparison, Difference, Observation, Point, compare, load
    from tcgd._api._probes import (
        CheckStatus,
        add_requester,
        check_status,
        command,
        mark,
        probe,
        remove_requester,
        step,
        watch_grad,
    )
    from tcgd._api._recorder import Recorder
    from tcgd._native import Error

__all__ = [
    "Bundle",
    "CheckStatus",
    "Comparison",
    "Difference",
    "Error",
    "GraphUpdateError",
    "Observation",
    "Point",
    "Recorder",
    "add_requester",
    "check_status",
    "command",
    "compare",
    "load",
    "mark",
    "probe",
    "remove_requester",
    "step",
    "update_graph",
    "watch_grad",
]


def __getattr__(name: str) -> object:
    """Load the API when it is first used. Reading bundles needs no PyTorch."""
    import importlib

    if name not in __all__:
        raise AttributeError(f"module 'tcgd' has no attribute {name!r}")
    homes = dict.fromkeys(("Bundle", "Comparison", "Difference", "Observation", "Point", "compare", "load"), "_points")
    homes |= {"GraphUpdateError": "_graph_update", "update_graph": "_graph_update", "Recorder": "_recorder"}
    home = "_native" if name == "Error" else f"_api.{homes.get(name, '_probes')}"
    return globals().setdefault(name, getattr(importlib.import_module(f"tcgd.{home}"), name))


def __dir__() -> list[str]:
    return __all__


if "_injected" not in globals():
    _start.start(injected=False)
