"""Recording labelled points, to a bundle or in memory."""

import contextlib
import json
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Literal

import torch

from tcgd import _native, _torch
from tcgd._api._points import Point
from tcgd._base import _tensors
from tcgd._state import _job

Payload = Literal["full", "summary"]
_PAYLOADS = {"full": _native.PAYLOAD_FULL, "summary": _native.PAYLOAD_SUMMARY}


def _payload_number(payload: str) -> int:
    if payload not in ("full", "summary"):
        raise ValueError(f"payload must be 'full' or 'summary', not {payload!r}")
    return _PAYLOADS[payload]


def _rank_and_size() -> tuple[int, int]:
    if _job.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))


def check_probe(name: str, tensor: torch.Tensor) -> None:
    if not isinstance(name, str) or not name or ":" in name:
        raise ValueError(f"a probe needs a name, and one without ':', not {name!r}")
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"the probe {name!r} takes a tensor, not {type(tensor).__name__}")


class Recorder:
    """Records the tensors that it is shown inside each point. It needs no debugger.

    With a path it writes a recording, in which each point is a step, and all ranks of a job share the bundle.
    As a context manager it closes itself, and an exception leaves the recording marked incomplete.
    """

    _close = staticmethod(_native.recorder_close)  # __del__ may run after Python has cleared this module's globals

    def __init__(
        self,
        path: "str | os.PathLike[str] | None" = None,
        *,
        payload: Payload = "full",
        metadata: Mapping[str, object] | None = None,
        rank: int | None = None,
        strict: bool = False,
        force: bool = False,
    ) -> None:
        self._payload, self._strict = _payload_number(payload), strict
        self._lock, self._in_point = threading.RLock(), False
        own_rank, world_size = _rank_and_size()
        described, is_shared = json.dumps(dict(metadata or {}), allow_nan=False), rank is not None or world_size > 1
        rank = own_rank if rank is None else rank
        self._pointer: int | None = _native.recorder_open(path, described, rank, is_shared, force)

    def _open(self) -> int:
        if self._pointer is None:
            raise _native.Error("the recorder is closed")
        return self._pointer

    @contextlib.contextmanager
    def point(self, label: str) -> Iterator[Point]:
        """Collect observations. The point can be read once the block has ended; an exception drops it."""
        point, whole = Point(label), False
        with self._lock:
            _native.recorder_begin(self._open(), label)
            self._in_point = True
        try:
            yield point
            whole = True
        finally:
            with self._lock:
                self._in_point = False
                if (whole or self._pointer is not None) and (pointer := _native.recorder_end(self._open(), whole)):
                    point._adopt(pointer)

    def observe(self, name: str, tensor: torch.Tensor, *, payload: Payload | None = None) -> torch.Tensor:
        """Add a tensor to the open point as NAME:out, and return it. Outside a point it does nothing, unless strict."""
        check_probe(name, tensor)
        self._add(name, tensor, self._payload if payload is None else _payload_number(payload), 0)
        return tensor

    def watch_grad(
        self, name: str, tensor: torch.Tensor, *, payload: Payload | None = None
    ) -> torch.utils.hooks.RemovableHandle:
        """Add the tensor's gradient, as NAME:grad_out, to whichever point is open when it comes."""
        check_probe(name, tensor)
        number = self._payload if payload is None else _payload_number(payload)

        def hook(gradient: torch.Tensor | None) -> None:
            if gradient is not None and self._pointer is not None:
                self._add(name, gradient, number, _native.PROBE_GRADIENT)

        return tensor.register_hook(hook)  # type: ignore[no-untyped-call,no-any-return]

    def _add(self, name: str, tensor: torch.Tensor, payload: int, flags: int) -> None:
        with self._lock:
            if not self._in_point and not self._strict:
                return
            with _torch.no_dispatch_modes(), torch.no_grad():
                on_host = tensor if tensor.is_cpu or tensor.is_meta else tensor.cpu()
                description = _tensors.describe(on_host)
            if not _native.is_readable(description):
                raise _native.Error(f"the values of {name!r} cannot be read: it is not a dense tensor with storage")
            _native.recorder_observe(self._open(), name, description, payload, flags)

    def close(self, *, complete: bool = True) -> None:
        with self._lock:
            pointer, self._pointer, self._in_point = self._pointer, None, False
            self._close(pointer or 0, complete)

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.close(complete=kind is None)

    def __del__(self) -> None:
        if getattr(self, "_pointer", None) is not None:
            self.close(complete=False)
