"""What a function will do with its variables once a call in it has returned, as far as its bytecode tells."""

import bisect
import dis
import functools
import itertools
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

#: One instruction may have two of these.
_ACCESS = re.compile(r"(LOAD|STORE|DELETE)_(?:FAST|NAME|GLOBAL|DEREF)")
_IDLE = frozenset(["EXTENDED_ARG", "NOP", "NOT_TAKEN", "PRECALL", "PUSH_NULL"])
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_GOTOS = "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE"
#: Attributes of a tensor that read none of its elements.
_FORM = {"shape", "size", "dim", "ndim", "numel", "dtype", "device", "stride", "data_ptr", "untyped_storage", "is_cuda"}


class _Step(NamedTuple):
    offset: int
    name: str  # the instruction's, or LOAD or STORE for a variable
    argument: Any
    jumps: bool = False


@functools.lru_cache(maxsize=256)
def _steps(code: CodeType) -> list[_Step]:
    steps = []
    for each in dis.get_instructions(code):
        accesses = ["STORE"] if each.opname.endswith("AND_CLEAR") else _ACCESS.findall(each.opname)
        names = each.argval if len(accesses) > 1 else [each.argval]
        for access, name in zip(accesses, names, strict=False):
            steps.append(_Step(each.offset, "LOAD" if access == "LOAD" else "STORE", name))
        if not accesses and each.opname not in _IDLE:
            steps.append(_Step(each.offset, each.opname, each.argval, each.opcode in _JUMPS))
    return steps


def _index_at(steps: list[_Step], offset: int) -> int:
    return bisect.bisect_left(steps, offset, key=lambda step: step.offset)


def _index_after(code: CodeType, offset: int) -> int:
    """A frame's offset may lie in the caches behind its call, or in Python 3.11 at the PRECALL before it."""
    is_early = dis.opname[code.co_code[offset]] == "PRECALL"
    return _index_at(_steps(code), offset + 1) + is_early


def _straight_on(code: CodeType, offset: int) -> Iterator[_Step]:
    rest = _steps(code)[_index_after(code, offset) :]
    return itertools.takewhile(lambda step: not step.jumps and not step.name.startswith(("RETURN", "RAISE")), rest)


def discards_result(code: CodeType, offset: int) -> bool:
    return any(step.name == "POP_TOP" for step in itertools.islice(_straight_on(code, offset), 1))


def assigned_next(code: CodeType, offset: int) -> set[str]:
    """The variables of the first assignment after a call, unless a branch comes before it."""
    rest = itertools.dropwhile(lambda step: step.name != "STORE", _straight_on(code, offset))
    return {step.argument for step in itertools.takewhile(lambda step: step.name == "STORE", rest)}


def loaded_next(code: CodeType, offset: int) -> set[str]:
    """The variables that are used after a call, up to the first branch."""
    return {step.argument for step in _straight_on(code, offset) if step.name == "LOAD"}


def _reads_elements(following: list[_Step]) -> bool:
    """Of a tensor that has just been loaded. It may only be given another name, or be asked who it is."""
    first = following[0]
    if first.name in ("LOAD_ATTR", "LOAD_METHOD"):
        return first.argument not in _FORM
    return first.name != "STORE" and not first.name.endswith("NONE") and all(step.name != "IS_OP" for step in following)


def surely_reads(code: CodeType, offset: int, variable: str) -> bool:
    """Whether every way on from a call reads the tensor in that variable, short of an exception."""
    steps, is_read = _steps(code), False
    waiting, seen = [_index_after(code, offset)], set()
    while waiting:
        if (index := waiting.pop()) in seen or index >= len(steps):
            continue
        seen.add(index)
        step = steps[index]
        is_own = step.name in ("LOAD", "STORE") and step.argument == variable
        if step.name.startswith(("RETURN", "YIELD")) or (is_own and step.name == "STORE"):
            return False
        if is_own and _reads_elements(steps[index + 1 : index + 3]):
            is_read = True
        elif is_own and (test := steps[index + 1]).name.endswith("NONE"):
            waiting.append(_index_at(steps, test.argument) if test.name.endswith("NOT_NONE") else index + 2)
        elif not step.name.startswith(("RAISE", "RERAISE")):
            waiting += [_index_at(steps, step.argument)] if step.jumps else []
            waiting += [] if step.name.startswith(_GOTOS) else [index + 1]
    return is_read
