"""libtcgd, as runtime/probe/hooks.h declares it.

Calls keep the interpreter lock, so no Python thread changes a tensor while it is scanned, or runs during a stop.
"""

import ctypes
from pathlib import Path

SITE_SCRIPT, SITE_UNKNOWN = -1, -2
SITE_CONTAINER, SITE_COMPILED = 1, 2
ROLES = ("in", "out", "grad_in", "grad_out", "param", "grad", "buffer", "state", "attr")
FORWARD, BACKWARD, OPTIMIZER = range(3)
SAME, FROZEN, ON_REQUEST, BASELINE = 1, 2, 4, 8
EVIDENCE_INPUT, EVIDENCE_PARAMETER, EVIDENCE_BUFFER, EVIDENCE_ATTRIBUTE, EVIDENCE_RNG = range(2, 7)
(
    GAP_DEVICE,
    GAP_META,
    GAP_SPARSE,
    GAP_NESTED,
    GAP_DTYPE,
    GAP_SUBCLASS,
    GAP_TRANSFORM,
    GAP_STORAGE,
    GAP_PENDING,
    GAP_DIMENSIONS,
    GAP_HOOK_LOST,
) = range(11)

_library = ctypes.PyDLL(str(Path(__file__).parents[2] / "libtcgd.so.0"))


def _bind(name: str, result: type | None = None) -> "ctypes._NamedFuncPointer":
    # Arguments are all int or bytes, which ctypes passes fastest when it is given no argtypes.
    function = _library["tcgd_hook_" + name]
    function.restype = result
    return function


def encode(text: str) -> bytes:
    return text.replace("\0", "\\x00").encode(errors="backslashreplace")


start = _bind("start", ctypes.c_bool)
finish = _bind("finish", ctypes.c_bool)
fail = _bind("fail")
set_threads = _bind("set_threads")
dtype = _bind("dtype", ctypes.c_int)
site = _bind("site", ctypes.c_int)
probe = _bind("probe", ctypes.c_int)
optimizer_made = _bind("optimizer_made")
optimizer_leads = _bind("optimizer_leads", ctypes.c_bool)
optimizer_done = _bind("optimizer_done", ctypes.c_bool)
outermost = _bind("outermost", ctypes.c_bool)
enter = _bind("enter", ctypes.c_int)
observe = _bind("observe", ctypes.c_bool)
has_requests = _bind("has_requests", ctypes.c_bool)
scaler_open = _bind("scaler_open")
scaler_is_open = _bind("scaler_is_open", ctypes.c_bool)
scaler_pending = _bind("scaler_pending", ctypes.c_bool)
scaler_decide = _bind("scaler_decide")
culprit = _bind("culprit", ctypes.c_int)
candidates = _bind("candidates")
evidence = _bind("evidence")
commit = _bind("commit")
