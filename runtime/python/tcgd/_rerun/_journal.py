"""Putting back what a rerun in the program's own process changes in Python objects.

Before each function runs, this saves what that function's code can reach by the names in it. Other threads go on
meanwhile, so nothing else is saved: their changes to it would be lost.
"""

import _thread
import collections
import contextlib
import dis
import functools
import gc
import io
import operator
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import torch

from tcgd import _torch
from tcgd._base import _objects
from tcgd._source import _lines

_MAX_DEPTH, _MAX_ITEMS, _MAX_ARRAY = 6, 256, 64 << 20
_MISSING = object()
_PLAIN = frozenset([type(None), bool, int, float, str, bytes])
_LOCKS = _thread.LockType, type(_thread.RLock())
#: The packages whose native objects have no state, or are dealt with by their types.
_KNOWN = frozenset(
    "builtins torch numpy re types typing operator _abc _io _contextvars weakref decimal datetime".split()  # noqa: SIM905
)
#: Their globals are caches and settings that they put back themselves.
_TRUSTED = _torch.FOLDER, contextlib.__file__
#: Nothing that runs inside these is saved: the program keeps a module that was imported.
_UNFOLLOWED = frozenset(["__torch_dispatch__", "_find_and_load"])
_TRANSFERS = frozenset("read readline readlines write writelines seek truncate close pread pwrite recv".split())  # noqa: SIM905


class _Names(NamedTuple):
    read: frozenset[str]
    attributes: frozenset[str]  # that it assigns or deletes; likewise the others
    globals: frozenset[str]
    cells: frozenset[str]
    sets_any: bool


def _names_of(code: types.CodeType) -> _Names:
    stored = collections.defaultdict(set)
    for instruction in dis.get_instructions(code):
        verb, _, place = instruction.opname.partition("_")
        if verb in ("STORE", "DELETE"):
            stored[place].add(instruction.argval)
    read = frozenset([*code.co_names, *(value for value in code.co_consts if type(value) is str)])
    sets_any = not read.isdisjoint(["setattr", "delattr", "__setattr__", "__delattr__", "__dict__", "vars"])
    cells = frozenset(stored["DEREF"]).intersection(code.co_freevars)
    return _Names(read, frozenset(stored["ATTR"]), frozenset(stored["GLOBAL"]), cells, sets_any)


def _items_of(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return [each for pair in dict.items(container) for each in pair]
    return list(
        next(kind for kind in (list, set, collections.deque) if isinstance(container, kind)).__iter__(container)
    )


def _refill(container: Any, items: list[Any]) -> None:
    now = _items_of(container)
    if len(now) == len(items) and all(map(operator.is_, now, items)):
        return
    kinds = collections.OrderedDict, dict, list, set, collections.deque
    kind: Any = next(kind for kind in kinds if isinstance(container, kind))
    kind.clear(container)
    if issubclass(kind, dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            kind.__setitem__(container, key, value)
    else:
        (kind.update if kind is set else kind.extend)(container, items)


def _rebind(members: dict[str, Any], name: str, value: object) -> None:
    if value is _MISSING:
        members.pop(name, None)
    else:
        members[name] = value


def _reassign(owner: object, name: str, value: object) -> None:
    if getattr(owner, name, _MISSING) is not value:
        delattr(owner, name) if value is _MISSING else setattr(owner, name, value)


class Journal:
    """Give `profile` to sys.setprofile()."""

    def __init__(self, refuse: Callable[[str], NoReturn]) -> None:
        self.refuse = refuse
        self.names_of = functools.cache(_names_of)
        #: By an object's identity and a part of it, what puts that back.
        self.undo: dict[tuple[int, object], Callable[[], object]] = {}
        #: The objects are kept, so that their identities are not used again.
        self.visited: dict[tuple[int, int], object] = {}
        self.unfollowed: types.FrameType | None = None

    def restore(self) -> None:
        for undo in reversed(self.undo.values()):
            undo()
        self.undo.clear()
        self.visited.clear()

    def profile(self, frame: types.FrameType, event: str, value: Any) -> None:
        code = frame.f_code
        if self.unfollowed is not None:
            self.unfollowed = None if event == "return" and frame is self.unfollowed else self.unfollowed
        elif event == "call" and code.co_name in _UNFOLLOWED:
            self.unfollowed = frame
        elif event == "call" and not code.co_filename.startswith(_lines.OURS):
            self._enter(frame)
        elif event == "c_call" and value.__name__ in _TRANSFERS:
            owner = getattr(value, "__self__", None)
            if isinstance(owner, io.IOBase) or owner is sys.modules["posix"] or value.__name__ == "recv":
                self.refuse("it uses an open file or a socket")

    def _enter(self, frame: types.FrameType) -> None:
        code, names = frame.f_code, self.names_of(frame.f_code)
        if frame.f_globals.get("__name__", "").startswith("triton.runtime"):
            self.refuse("it launches a Triton kernel, whose writes could not be undone")
        is_trusted = code.co_filename.startswith(_TRUSTED)
        for name, value in list(frame.f_locals.items()):
            is_new_iterator = isinstance(value, Iterator) and name not in code.co_freevars
            if not is_new_iterator:
                self._visit(value, names, is_trusted, 0)
        for name in () if is_trusted else names.globals:
            self._save(frame.f_globals, name, _rebind, name, frame.f_globals.get(name, _MISSING))
        for name in () if is_trusted else names.read.intersection(frame.f_globals):
            self._visit(frame.f_globals[name], names, is_trusted, 0)
        if names.cells and (id(code), 0) not in self.visited:
            self.visited[id(code), 0] = code
            self._save_cells(code, names)

    def _save_cells(self, code: types.CodeType, names: _Names) -> None:
        """A frame does not say which closure it runs."""
        for function in gc.get_referrers(code):
            cells = function.__closure__ if isinstance(function, types.FunctionType) else None
            for name, cell in zip(code.co_freevars, cells or (), strict=False):
                if name in names.cells and cell != types.CellType():
                    self._save(cell, None, setattr, "cell_contents", cell.cell_contents)

    def _save(self, thing: object, part: object, put_back: Callable[..., object], *state: object) -> None:
        self.undo.setdefault((id(thing), part), functools.partial(put_back, thing, *state))

    def _visit(self, value: Any, names: _Names, is_trusted: bool, depth: int) -> None:
        if type(value) in _PLAIN or depth > _MAX_DEPTH or (id(value), id(names)) in self.visited:
            return
        self.visited[id(value), id(names)] = value
        for inner in self._save_object(value, names, is_trusted):
            self._visit(inner, names, is_trusted, depth + 1)

    def _save_object(self, value: Any, names: _Names, is_trusted: bool) -> list[Any]:
        """It returns what the code can reach from there."""
        kind, numpy = type(value), sys.modules.get("numpy")
        if value is sys.modules:
            return []
        if issubclass(kind, dict | list | set | collections.deque):
            self._save(value, None, _refill, items := _items_of(value))
            return items[:_MAX_ITEMS]
        if issubclass(kind, tuple):
            return list(value[:_MAX_ITEMS])
        if kind in (types.MethodType, types.BuiltinMethodType):
            return [] if isinstance(value.__self__, types.ModuleType) else [value.__self__]
        if issubclass(kind, torch.Tensor):
            for name in names.attributes.intersection(["data", "grad", "requires_grad"]):
                if name != "grad" or value.is_leaf:
                    self._save(value, name, _reassign, name, getattr(value, name))
        elif issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
            self._save(value, None, random.Random.setstate, random.Random.getstate(value))
        elif numpy and kind is numpy.ndarray and value.flags.writeable:
            if value.nbytes > _MAX_ARRAY or not isinstance(value.base, numpy.ndarray | torch.Tensor | None):
                self.refuse("it uses a NumPy array that is large, or in shared memory")
            self._save(value, None, numpy.copyto, value.copy())
        elif kind.__module__ == "numpy.random.mtrand" and hasattr(kind, "get_state"):
            self._save(value, None, kind.set_state, value.get_state(legacy=False))
        elif kind.__module__.startswith("numpy.random") and hasattr(kind, "bit_generator"):
            self._save(value.bit_generator, None, setattr, "state", value.bit_generator.state)
        elif kind is torch.cuda.CUDAGraph:
            self.refuse("it replays a CUDA graph")
        elif kind in _LOCKS:
            if repr(value).startswith("<locked") and f"owner={_thread.get_ident()} " not in repr(value):
                self.refuse("it uses a lock that the program holds")
        elif not is_trusted and not issubclass(kind, io.IOBase) and not kind.__dictoffset__ and not callable(value):
            is_known = kind.__module__.partition(".")[0] in _KNOWN or hasattr(kind, "__slots__")
            if hasattr(kind, "__next__") or not is_known or kind in (bytearray, memoryview):
                self.refuse(f"it uses an object of the type {kind.__name__}, whose state could not be put back")
        return self._save_attributes(value, names)

    def _save_attributes(self, value: Any, names: _Names) -> list[Any]:
        reached, slots = [], _objects.slots_of(value)
        for owner in value.__mro__ if isinstance(value, type) else type(value).__mro__:
            for name in names.read.intersection(vars(owner)):
                member = vars(owner)[name]
                if type(member) is types.MemberDescriptorType and "__slots__" in vars(owner):
                    member = slots.get(name, _MISSING)
                    if name in names.attributes and not isinstance(value, type):
                        self._save(value, name, _reassign, name, member)
                elif name in names.attributes and owner is value:
                    self._save(value, name, _reassign, name, getattr(value, name))
                reached += [member] if not callable(member) else []
        if not isinstance(value, type) and type(value).__dictoffset__:
            members, *_ = namespaces = _objects.namespaces_of(value)
            if names.sets_any and not isinstance(value, types.ModuleType):
                self._save(members, None, _refill, _items_of(members))
            for name in names.attributes:
                self._save(members, name, _rebind, name, members.get(name, _MISSING))
            reached += [held[name] for held in namespaces for name in names.read.intersection(held.keys())]
        return reached
