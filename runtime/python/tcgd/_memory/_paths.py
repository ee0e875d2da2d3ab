"""Spelling a chain of references, as in `trainer.history[*].loss`. None of the program's code runs."""

import re
from collections import deque
from types import CellType, FrameType, GeneratorType
from typing import Any, NamedTuple

import torch

from tcgd import _torch
from tcgd._base import _objects, _variables
from tcgd._memory import _heap
from tcgd._memory._heap import Hold, Root

_CONTAINERS = list, tuple, dict, set, frozenset, deque
_MAX_LENGTH = 160
#: Any other key is likely one of many, such as a request's number.
_FIELD = re.compile(r"[A-Za-z_][A-Za-z_.]{0,39}")
_MAX_FIELDS = 32


class Path(NamedTuple):
    root: Root
    text: str
    #: The class of the last object on it that is no container.
    owner: str = ""
    #: It ends at a dictionary whose keys are attributes or variables.
    is_namespace: bool = False


def _class_name(thing: object) -> str:
    return str(_objects.static(type(thing), "__name__"))


def _steps_from(parent: Any, is_namespace: bool) -> dict[int, str]:
    """By the identity of what it refers to, where that has a name."""
    frame = parent.gi_frame if type(parent) is GeneratorType else parent
    if type(frame) is FrameType:
        return {id(value): f".<{name} in {frame.f_code.co_name}>" for name, value in _variables.of(frame).items()}
    own = _objects.dictionary_of(parent)
    attributes = [
        *(list(own.items()) if type(own) is dict else ()),
        *_objects.slots_of(parent, with_native=True).items(),
    ]
    steps = {id(value): f".{name}" for name, value in attributes if type(name) is str} | {id(own): ""}
    if issubclass(type(parent), dict) and (is_namespace or dict.__len__(parent) <= _MAX_FIELDS):
        for key, value in list(dict.items(parent))[::-1]:
            if type(key) is str and (is_namespace or _FIELD.fullmatch(key)):
                steps[id(value)] = ".*" if key.isdigit() else f".{key}" if is_namespace else f"[{key!r}]"
    return steps


class Paths:
    def __init__(self, search: _heap.Search) -> None:
        self.parents = search.parents
        self.known: dict[int, Path] = {}
        self.steps: dict[int, dict[int, str]] = {}

    def of(self, thing: object) -> Path:
        chain = [thing]
        while id(chain[-1]) not in self.known and type(parent := self.parents[id(chain[-1])]) is not Root:
            chain.append(parent)
        parent = chain.pop()
        if id(parent) not in self.known:
            root: Any = self.parents[id(parent)]
            is_variables = root.hold is Hold.VARIABLE
            self.known[id(parent)] = Path(root, root.module if is_variables else _class_name(parent), "", is_variables)
        for child in reversed(chain):
            self.known[id(child)] = self._extend(self.known[id(parent)], parent, child)
            parent = child
        return self.known[id(thing)]

    def _extend(self, path: Path, parent: object, child: object) -> Path:
        if id(parent) not in self.steps:
            self.steps[id(parent)] = _steps_from(parent, path.is_namespace)
        step, kind = self.steps[id(parent)].get(id(child)), type(parent)
        if step is None and issubclass(kind, type) and type(child) is dict:
            step = ""
        elif step is None:
            is_item = issubclass(kind, _CONTAINERS)
            step = "[*]" if is_item else ".cell_contents" if kind is CellType else f".<{_class_name(child)}>"
        if step[1:] in _torch.MEMBER_TABLES:
            step = ""
        # The links of a list are all one step, so that what they hold adds up.
        is_link = step.startswith(".") and path.text.endswith((step, "..."))
        added = "" if is_link or path.text.endswith("...") else "..." if len(path.text) > _MAX_LENGTH else step
        is_owner = _heap.has_own_class(parent) and not issubclass(kind, torch.Tensor)
        text = (path.text + added).removeprefix(".")
        return Path(path.root, text, _class_name(parent) if is_owner else path.owner, not step)
