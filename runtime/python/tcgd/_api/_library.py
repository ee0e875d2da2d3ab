"""libtcgd's public functions, as runtime/include/tcgd.h declares them. They run without the interpreter lock."""

import ctypes
import os
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from tcgd import _native

PROBE_GRADIENT = 1


class Error(Exception):
    """tcgd could not do what was asked. The message says why."""


Error.__module__ = "tcgd"


class _Sized(ctypes.Structure):
    def __init__(self, *fields: object) -> None:
        super().__init__(ctypes.sizeof(self), *fields)


def _fields(**groups: Any) -> list[tuple[str, Any]]:
    return list(groups.items())


class Tensor(ctypes.Structure):
    _fields_ = _fields(data=c_void_p, dtype=c_char_p, ndim=c_int, sizes=POINTER(c_int64), strides=POINTER(c_int64))


class CheckFailure(_Sized):
    _fields_ = _fields(
        size=c_size_t, rule=c_int64, step=c_int64, call=c_int64, first_index=c_int64, probe=c_char_p, message=c_char_p
    )


class Item(_Sized):
    _fields_ = (
        _fields(size=c_size_t, name=c_char_p, call=c_int64, dtype=c_char_p, ndim=c_int, sizes=POINTER(c_int64))
        + _fields(has_values=c_bool, bytes=c_size_t, fingerprint=c_uint64)
        + [(name, c_int64) for name in ("numel", "nan", "inf", "zeros")]
        + [(name, c_double) for name in ("min", "max", "absmax", "mean", "std", "l2")]
    )


class CompareOptions(_Sized):
    _fields_ = _fields(size=c_size_t, rel_l2=c_double, rtol=c_double, atol=c_double)


class Compared(ctypes.Structure):
    _fields_ = _fields(name=c_char_p, call=c_int64, status=c_int, difference=c_char_p, estimated=c_bool) + _fields(
        rel_l2=c_double, max_abs_error=c_double, bad_count=c_int64, first_index=c_int64
    )


class RecorderOptions(_Sized):
    _fields_ = _fields(size=c_size_t, path=c_char_p, metadata=c_char_p, rank=c_int, shared=c_bool, force=c_bool)


Each = ctypes.CFUNCTYPE(None, POINTER(Compared), c_void_p)
_library = ctypes.CDLL(_native.PATH)


def text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")


def path_bytes(path: "str | os.PathLike[str]") -> bytes:
    raw = os.fsencode(path)
    if b"\0" in raw:
        raise ValueError("the path holds a NUL")
    return raw


def _raise_if_failed(result: Any, *_: object) -> Any:
    if result is None or result == -1:
        raise Error(text(_last_error()))
    return result


def _bind(name: str, result: Any, *arguments: Any) -> Any:
    """A function that returns a status or an object raises Error when it fails."""
    function = _library["tcgd_" + name]
    function.restype, function.argtypes = result, arguments
    if result in (c_int, c_void_p):
        function.errcheck = _raise_if_failed
    return function


_last_error = _bind("last_error", c_char_p)
free = _bind("free", None, c_void_p)
command = _bind("command", c_int, c_char_p, POINTER(c_void_p))
point_label = _bind("point_label", c_char_p, c_void_p)
point_step = _bind("point_step", c_int64, c_void_p)
point_count = _bind("point_count", c_size_t, c_void_p)
point_get = _bind("point_get", c_int, c_void_p, c_size_t, POINTER(Item))
point_read = _bind("point_read", c_int, c_void_p, c_size_t, c_void_p, c_size_t)
point_compare = _bind("point_compare", c_int, c_void_p, c_void_p, POINTER(CompareOptions), Each, c_void_p)
point_free = _bind("point_free", None, c_void_p)
recorder_open = _bind("recorder_open", c_void_p, POINTER(RecorderOptions))
recorder_begin = _bind("recorder_begin", c_int, c_void_p, c_char_p)
recorder_observe = _bind("recorder_observe", c_int, c_void_p, c_char_p, POINTER(Tensor), c_int, c_uint)
recorder_end = _bind("recorder_end", c_int, c_void_p, c_bool, POINTER(c_void_p))
recorder_close = _bind("recorder_close", c_int, c_void_p, c_bool)
points_open = _bind("points_open", c_void_p, c_char_p, c_int)
points_next = _bind("points_next", c_int, c_void_p, POINTER(c_void_p))
points_complete = _bind("points_complete", c_bool, c_void_p)
points_metadata = _bind("points_metadata", c_char_p, c_void_p)
points_close = _bind("points_close", None, c_void_p)
add_requester = _bind("add_requester", None, c_char_p)
remove_requester = _bind("remove_requester", c_bool, c_char_p)
check_status = _bind("check_status", c_bool, POINTER(CheckFailure))
update_graph = _bind("hook_update_graph", c_int, c_void_p, c_void_p, c_void_p, c_int, c_int, POINTER(c_void_p))
