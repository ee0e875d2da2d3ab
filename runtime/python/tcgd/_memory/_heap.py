"""Searching Python's heap for the shortest chain of references to each object. None of the program's code runs."""

import contextlib
import enum
import functools
import gc
import itertools
import operator
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from types import FrameType, ModuleType
from typing import NamedTuple

from tcgd import _torch
from tcgd._base import _objects, _variables
from tcgd._source import _lines

_namespace_of = vars(ModuleType)["__dict__"].__get__
#: tcgd has turned the collector off, and not the program.
_is_paused = False


class Hold(enum.Enum):
    VARIABLE = "variable"
    NATIVE = "native"  # references that Python's collector does not know of
    GARBAGE = "garbage"


class Root(NamedTuple):
    """Where a chain starts. For a VARIABLE that is a dictionary of variables."""

    hold: Hold
    module: str = ""
    function: str = ""


@contextlib.contextmanager
def collector_paused() -> Iterator[bool]:
    """What tcgd allocates must not set off a collection. It gives whether collections are otherwise automatic."""
    global _is_paused
    pauses = gc.isenabled()
    _is_paused |= pauses
    gc.disable()
    try:
        yield _is_paused and gc.get_threshold()[0] > 0
    finally:
        if pauses:
            _is_paused = False
            gc.enable()


def frames() -> list[FrameType]:
    """Those of all threads but for tcgd's own, outermost first."""
    found: list[FrameType] = []
    for identity in sorted(sys._current_frames()):
        frame = sys._current_frames().get(identity)
        while frame is not None:
            found += [] if frame.f_code.co_filename.startswith(_lines.OURS) else [frame]
            frame = frame.f_back
    return found[::-1]


def _is_library(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_torch.FOLDER) or "site-packages" in frame.f_code.co_filename


def _all_but_tuples() -> list[object]:
    """A thread that is building a tuple fails if anything else refers to that. No thread runs between these steps."""
    every: list[object] = []
    kept: list[object] = []
    is_kept = map(operator.is_not, map(type, every), itertools.repeat(tuple))
    steps = (
        functools.partial(every.extend, itertools.chain.from_iterable(itertools.starmap(gc.get_objects, [()]))),
        functools.partial(kept.extend, itertools.compress(every, is_kept)),
        every.clear,
    )
    list(map(operator.methodcaller("__call__"), steps))
    return kept


def _held_from_outside(objects: list[object]) -> list[object]:
    """Those with more references than the others account for, which is the collector's own test."""
    inside = Counter(map(id, gc.get_referents(*objects)))
    objects.append([])
    counts = list(map(sys.getrefcount, objects))
    objects.pop()
    own = counts.pop()
    return [each for each, count in zip(objects, counts, strict=True) if count - own > inside[id(each)]]


class Search:
    """It holds all that it has found, itself included, until clear(). The collector must be paused."""

    def __init__(self) -> None:
        #: By an object's identity: the object that refers to it, or its root.
        self.parents: dict[int, object] = {}
        #: Nearest to a variable of the program's first.
        self.found: list[object] = []

    def clear(self) -> None:
        self.parents.clear()
        self.found.clear()

    def _spread(self, starts: Iterable[tuple[object, Root]]) -> None:
        parents, queue = self.parents, []
        for start, root in starts:
            if parents.get(id(start)) is None:
                parents[id(start)] = root
                queue.append(start)
        for parent in queue:
            for child in filter(gc.is_tracked, gc.get_referents(parent)):
                if id(child) not in parents:
                    parents[id(child)] = parent
                    queue.append(child)
        self.found += queue

    def from_variables(self) -> None:
        own: list[tuple[object, Root]] = []
        others: list[tuple[object, Root]] = []
        running = frames()
        own_globals = {id(frame.f_globals) for frame in running if not _is_library(frame)}
        for name, module in sys.modules.copy().items():
            if issubclass(type(module), ModuleType) and type(name) is str:
                namespace = _namespace_of(module)
                # No chain leads through a module: its variables start chains of their own.
                self.parents[id(module)] = self.parents[id(namespace)] = None
                if name == "__main__" or id(namespace) in own_globals:
                    own.append((namespace, Root(Hold.VARIABLE, "" if name == "__main__" else name)))
                elif name.partition(".")[0] != "tcgd":
                    others.append((namespace, Root(Hold.VARIABLE, name)))
        for frame in running:
            function = "" if frame.f_code.co_name == "<module>" else frame.f_code.co_name
            starts = others if _is_library(frame) else own
            starts.append((_variables.of(frame), Root(Hold.VARIABLE, function=function)))
            starts += [] if id(frame.f_globals) in self.parents else [(frame.f_globals, Root(Hold.VARIABLE))]
        self._spread(own)
        self._spread(others)

    def _unreached(self) -> list[object]:
        every = _all_but_tuples()
        rest = {id(each): each for each in every if id(each) not in self.parents and each is not every}
        every.clear()
        fresh = list(rest.values())
        while fresh:
            tuples = {id(each): each for each in gc.get_referents(*fresh) if type(each) is tuple}
            fresh = [each for key, each in tuples.items() if key not in rest and key not in self.parents]
            rest.update((id(each), each) for each in fresh)
        # This function's own cells are among them, so the dictionary is in a cycle until it is emptied.
        unreached = list(rest.values())
        rest.clear()
        return unreached

    def from_elsewhere(self, is_wanted: "type[object]") -> list[object]:
        """Search the rest. It returns the instances of that class that only native code refers to."""
        rest = self._unreached()
        held = _held_from_outside(rest)
        self._spread((each, Root(Hold.NATIVE)) for each in held if not issubclass(type(each), is_wanted))
        alone = [each for each in held if id(each) not in self.parents]
        self._spread((each, Root(Hold.NATIVE)) for each in alone)
        rest = [each for each in rest if id(each) not in self.parents]
        # A chain that starts at an instance of a class tells more than one that starts at its dictionary.
        for is_start in has_own_class, lambda each: type(each) is FrameType or callable(each), lambda _: True:
            starts = [each for each in rest if is_start(each) and not issubclass(type(each), is_wanted)]
            self._spread((each, Root(Hold.GARBAGE)) for each in starts)
        self._spread((each, Root(Hold.GARBAGE)) for each in rest)
        return alone


def has_own_class(thing: object) -> bool:
    """Whether its class has been written in Python."""
    flags = _objects.static(type(thing), "__flags__")
    is_mutable_heap_type = isinstance(flags, int) and flags & (1 << 9 | 1 << 8) == 1 << 9
    return is_mutable_heap_type and not issubclass(type(thing), type)
