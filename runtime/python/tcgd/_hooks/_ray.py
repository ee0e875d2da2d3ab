"""Telling the debugger of a Ray cluster, whose workers may be no descendants of the program."""

import os
import sys

from tcgd import _native
from tcgd._base import _wrapping


def install() -> None:
    if "TCGD_DEBUGGER" in os.environ:
        _wrapping.on_import("ray", _install_in_ray)


def _install_in_ray() -> None:
    """The program may have a module of its own by that name."""
    ray = sys.modules["ray"]
    if all(name in vars(ray) for name in ("init", "is_initialized", "nodes")):
        _wrapping.wrap(ray, "init", _wrapping.after(_count_nodes))
        _count_nodes()


@_wrapping.shielded
def _count_nodes(*args: object, **kwargs: object) -> None:
    ray = sys.modules["ray"]
    if ray.is_initialized():
        _native.cluster(sum(bool(node["Alive"]) for node in ray.nodes()))
