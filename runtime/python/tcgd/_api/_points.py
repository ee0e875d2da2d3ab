"""Points: the observations of one labelled moment or one step, in memory or in a bundle. It needs no PyTorch."""

import json
import math
import os
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from tcgd import _native

if TYPE_CHECKING:
    import numpy
    import torch

Status = Literal["match", "inconclusive", "mismatch"]
_STATUSES: dict[int, Status] = {
    _native.MATCH: "match",
    _native.INCONCLUSIVE: "inconclusive",
    _native.MISMATCH: "mismatch",
}


class _Handle:
    """Owns a struct tcgd_point."""

    def __init__(self, pointer: int) -> None:
        self.pointer = pointer
        weakref.finalize(self, _native.point_free, pointer).atexit = False


@dataclass(frozen=True, eq=False)
class Observation:
    """One tensor as a probe saw it. `min` to `l2` are over its finite elements."""

    name: str
    call: int
    dtype: str
    shape: tuple[int, ...]
    has_values: bool
    fingerprint: int
    numel: int
    nan: int
    inf: int
    zeros: int
    min: float
    max: float
    absmax: float
    mean: float
    std: float
    l2: float
    _source: tuple[_Handle, int, int] = field(repr=False)

    def _read(self, address: int) -> None:
        handle, index, size = self._source
        _native.point_read(handle.pointer, index, address, size)

    def tensor(self) -> "torch.Tensor":
        """Load the values into a new CPU tensor."""
        import torch

        values = torch.empty(self.shape, dtype=getattr(torch, self.dtype), device="cpu")
        self._read(values.data_ptr())
        return values

    def numpy(self) -> "numpy.ndarray[Any, Any]":
        """Load the values into a new array. A dtype that NumPy lacks is widened exactly; fp8 takes PyTorch."""
        import numpy

        if self.dtype.startswith("float8"):
            return self.tensor().float().numpy()
        stored = {"bfloat16": "uint16", "complex32": "2float16"}.get(self.dtype, self.dtype)
        values = numpy.empty(self.shape, stored)
        self._read(values.ctypes.data)
        if self.dtype == "bfloat16":
            return numpy.asarray(values.astype("uint32") << 16).view("float32")
        return values.astype("float32").view("complex64")[..., 0] if self.dtype == "complex32" else values


class Point:
    """A sequence of observations, in the order in which they were made."""

    label: str
    step: int

    def __init__(self, label: str) -> None:
        self.label, self.step = label, -1
        self._handle: _Handle | None = None

    def _ended(self) -> _Handle:
        if self._handle is None:
            raise _native.Error(f"the point {self.label!r} is still open, or was dropped")
        return self._handle

    def _adopt(self, pointer: int) -> "Point":
        self._handle = _Handle(pointer)
        self.label, self.step = _native.point_label(pointer), _native.point_step(pointer)
        return self

    def __len__(self) -> int:
        return _native.point_count(self._ended().pointer)

    def __iter__(self) -> Iterator[Observation]:
        handle = self._ended()
        for index in range(len(self)):
            fields = _native.point_get(handle.pointer, index)
            yield Observation(*fields[:-1], _source=(handle, index, fields[-1]))  # type: ignore[misc]

    def __getitem__(self, key: str | tuple[str, int]) -> Observation:
        """By a probe's name, or by that and a call. Without a role, a name means NAME:out."""
        name, call = (key, None) if isinstance(key, str) else key
        for observation in self:
            if observation.name in (name, f"{name}:out") and call in (None, observation.call):
                return observation
        raise KeyError(key)

    def __repr__(self) -> str:
        return f"<tcgd.Point {self.label!r}>"


class Bundle:
    """One rank's points. Iterating reads them as a stream, and values are loaded only when asked for."""

    metadata: dict[str, Any]

    def __init__(self, path: "str | os.PathLike[str]", rank: int | None = None) -> None:
        self._place = os.path.abspath(path), -1 if rank is None else rank
        points = _native.points_open(*self._place)
        self.metadata = json.loads(_native.points_metadata(points))
        _native.points_close(points)
        self._complete: bool | None = None

    def __iter__(self) -> Iterator[Point]:
        points = _native.points_open(*self._place)
        try:
            while pointer := _native.points_next(points):
                yield Point("")._adopt(pointer)
            self._complete = _native.points_complete(points)
        finally:
            _native.points_close(points)

    def __getitem__(self, key: str | int) -> Point:
        """The first point with that label, or of that step."""
        for point in self:
            if key in (point.label, point.step):
                return point
        raise KeyError(key)

    @property
    def complete(self) -> bool:
        """Whether its writer finished. If not, it holds the points that were whole."""
        for _ in self if self._complete is None else ():
            pass
        return bool(self._complete)


def load(path: "str | os.PathLike[str]", rank: int | None = None) -> Bundle:
    """Open a recording, which has a point for each step, or a dump, which has one for each stop."""
    return Bundle(path, rank)


@dataclass(frozen=True)
class Difference:
    """How one pair of observations compares. What could not be measured is None."""

    name: str
    call: int
    status: Status
    difference: str
    estimated: bool
    rel_l2: float | None
    max_abs_error: float | None
    bad_count: int | None
    first_index: int | None


@dataclass(frozen=True)
class Comparison:
    """It is true only for a match."""

    status: Status
    rows: tuple[Difference, ...]

    @property
    def first(self) -> Difference | None:
        """The earliest row that is not a match."""
        return next((row for row in self.rows if row.status != "match"), None)

    def __bool__(self) -> bool:
        return self.status == "match"


def compare(reference: Point, candidate: Point, *, rtol: float = 0, atol: float = 0, rel_l2: float = 0) -> Comparison:
    """Pair observations by name and call. With no tolerance, every bit must agree."""
    status, rows = _native.point_compare(reference._ended().pointer, candidate._ended().pointer, rel_l2, rtol, atol)
    return Comparison(_STATUSES[status], tuple(map(_difference, rows)))


def _difference(row: tuple[Any, ...]) -> Difference:
    name, call, status, difference, estimated = row[:5]
    distance, error = (None if math.isnan(value) else value for value in row[5:7])
    count, first = (None if value < 0 else value for value in row[7:])
    return Difference(name, call, _STATUSES[status], difference, estimated, distance, error, count, first)
