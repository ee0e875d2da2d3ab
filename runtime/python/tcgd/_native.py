"""libtcgd, as runtime/probe/hooks.h declares it.

Calls keep the interpreter lock, so no Python thread changes a tensor while it is scanned, or runs during a stop.
"""

import ctypes
from pathlib import Path

SITE_SCRIPT, SITE_UNKNOWN = -1, -2
SITE_CONTAINER, SITE_COMPILED, SITE_HIDDEN, SITE_INSIDE = 1, 2, 4, 8
ROLES = ("in", "out", "grad_in", "grad_out", "param", "grad", "buffer", "state", "attr", "op", "grad_op")
FORWARD, BACKWARD, OPTIMIZER = range(3)
SAME, FROZEN, ON_REQUEST, BASELINE, EXPLICIT = 1, 2, 4, 8, 16
WANT_TENSORS, WANT_REQUESTS, WANT_ATTRS, WANT_OPS, WANT_INSIDE_COMPILED = 1, 2, 4, 8, 16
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

PATH = str(Path(__file__).resolve().parents[2] / "libtcgd.so.0")
_library = ctypes.PyDLL(PATH)


def _bind(name: str, result: type | None = None) -> "ctypes._NamedFuncPointer":
    # Arguments are all int or bytes, which ctypes passes fastest when it is given no argtypes.
    function = _library["tcgd_hook_" + name]
    function.restype = result
    return function


def encode(text: str) -> bytes:
    return text.replace("\0", "\\x00").encode(errors="backslashreplace")


start = _bind("start", ctypes.c_bool)
poll = _bind("poll", ctypes.c_int)
retire = _bind("retire", ctypes.c_bool)
finish = _bind("finish", ctypes.c_bool)
fail = _bind("fail")
set_threads = _bind("set_threads")
dtype = _bind("dtype", ctypes.c_int)
site = _bind("site", ctypes.c_int)
probe = _bind("probe", ctypes.c_int)
explicit_site = _bind("explicit_site", ctypes.c_int)
mark = _bind("mark")
wants_ops = _bind("wants_ops", ctypes.c_bool)
optimizer_made = _bind("optimizer_made")
optimizer_leads = _bind("optimizer_leads", ctypes.c_bool)
optimizer_done = _bind("optimizer_done", ctypes.c_bool)
outermost = _bind("outermost", ctypes.c_bool)
current_step = _bind("current_step", ctypes.c_int64)
step = _bind("step", ctypes.c_bool)
enter = _bind("enter", ctypes.c_int)
observe = _bind("observe", ctypes.c_bool)
is_readable = _bind("is_readable", ctypes.c_bool)
is_nonfinite = _bind("is_nonfinite", ctypes.c_bool)
op_begin = _bind("op_begin")
op_input = _bind("op_input")
op_result = _bind("op_result")
op_blame = _bind("op_blame")
scaler_open = _bind("scaler_open")
scaler_is_open = _bind("scaler_is_open", ctypes.c_bool)
scaler_pending = _bind("scaler_pending", ctypes.c_bool)
scaler_decide = _bind("scaler_decide", ctypes.c_bool)
culprit = _bind("culprit", ctypes.c_int)
candidates = _bind("candidates")
evidence = _bind("evidence")
commit = _bind("commit", ctypes.c_bool)
inquire = _bind("inquire")
conclude = _bind("conclude")
recognise = _bind("recognise", ctypes.c_bool)
answer = _bind("answer", ctypes.c_bool)
