"""Declaring which of PyTorch's private names a feature needs, so that `tcgd doctor` can look for them."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import torch

#: By what is lost without them, the paths of names below `torch`. OWNER:NAME is an attribute that the owner's code
#: puts on instances, and A|B means that either will do.
NEEDS: dict[str, list[str]] = {}
EVERYTHING = "no process is probed"


class Need:
    """Each method declares a path, and returns a way to use it that costs no Python frame."""

    def __init__(self, loss: str, paths: str = "") -> None:
        self.paths = NEEDS[loss] = paths.split()

    def __call__(self, path: str) -> Any:
        """The object itself. If PyTorch lacks it, a function that raises takes its place."""
        self.paths.append(path)
        found = find(path)
        return functools.partial(_raise, path) if found is None else found

    def name(self, path: str) -> str:
        self.paths.append(path)
        return path.replace(":", ".").rpartition(".")[2]

    def getter(self, path: str) -> Callable[[Any], Any]:
        return operator.attrgetter(self.name(path))


def find(path: str) -> Any:
    """It imports nothing, and gives None for what is not there."""
    found: Any = torch
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


def _raise(path: str, *args: object, **kwargs: object) -> NoReturn:
    raise RuntimeError(f"PyTorch {torch.__version__} lacks torch.{path}")


def require_essentials() -> None:
    """The hooks use these outside any shield, where an exception would reach the program."""
    for path in NEEDS[EVERYTHING]:
        if ":" not in path and all(find(each) is None for each in path.split("|")):
            _raise(path)
