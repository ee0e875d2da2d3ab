"""libtcgd, as runtime/probe/hooks.h declares it.

Calls keep the interpreter lock, so no Python thread changes a tensor while it is scanned, or runs during a stop.
"""

import ctypes
from pathlib import Path

SITE_SCRIPT, SITE_UNKNOWN = -1, -2
SITE_CONTAINER, SITE_COMPILED, SITE_HIDDEN, SITE_INSIDE, SITE_MODEL, SITE_LAYER = 1, 2, 4, 8, 16, 32
ROLES = ("in", "out", "grad_in", "grad_out", "param", "grad", "buffer", "state", "attr", "op", "grad_op")
FORWARD, BACKWARD, OPTIMIZER = range(3)
SAME, FROZEN, ON_REQUEST, BASELINE, EXPLICIT, RETRY = 1, 2, 4, 8, 16, 32
GUARDED, GUARD_ONLY = 64, 128
EXCUSED, WRITTEN, IN_OBJECT, PASSING, NO_GRAD, TRAINING, FIRST_SIGHT = (256 << bit for bit in range(7))
MEMBER_OF_CULPRIT = -3
HAS_NAN, HAS_POS_INF = 1, 2
WANT_TENSORS, WANT_REQUESTS, WANT_ATTRS, WANT_OPS, WANT_INSIDE_COMPILED, WANT_HAZARDS = 1, 2, 4, 8, 16, 32
WANT_PROFILE = 64
PROFILER_STAY, PROFILER_BEGIN, PROFILER_STEP, PROFILER_END = range(4)
WANT_MEMORY = 128
HISTORY_OFF, HISTORY_STATE, HISTORY_FULL = range(1, 4)
POINT_STEP, POINT_MARK, POINT_CAPTURE, POINT_EXIT, POINT_STOP, POINT_QUERY = range(6)
WANT_REPLICAS = 256
STORE_OFFER, STORE_APPEND, STORE_READ, STORE_COUNT, STORE_REMOVE = range(5)
DRIFT_TO_READ, DRIFT_TO_SEND = 1, 2
EVIDENCE_VALUE = 0
HIT_COMPLETE, WAIT_AND_RETRY = -2, -3
PLACE_URGENT, PLACE_CAPTURED, PLACE_UNIT = 1, 2, 4
REPLAY_FREE, REPLAY_QUEUED, REPLAY_URGENT, REPLAY_WAIT_FIRST = range(4)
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
    GAP_NO_ROOM,
    GAP_PINNED,
) = range(13)

PATH = str(Path(__file__).resolve().parents[3] / "libtcgd.so.0")
_library = ctypes.PyDLL(PATH)


def _bind(name: str, result: type | None = None) -> "ctypes._NamedFuncPointer":
    # Arguments are nearly all int or bytes, which ctypes passes fastest when it is given no argtypes.
    function = _library["tcgd_hook_" + name]
    function.restype = result
    return function


def encode(text: str) -> bytes:
    return text.replace("\0", "\\x00").encode(errors="backslashreplace")


start = _bind("start", ctypes.c_bool)
await_debugger = _bind("await_debugger")
job = _bind("job")
poll = _bind("poll", ctypes.c_int)
retire = _bind("retire", ctypes.c_bool)
finish = _bind("finish", ctypes.c_bool)
followed = _bind("followed")
fail = _bind("fail")
set_threads = _bind("set_threads")
dtype = _bind("dtype", ctypes.c_int)
site = _bind("site", ctypes.c_int)
probe = _bind("probe", ctypes.c_int)
explicit_site = _bind("explicit_site", ctypes.c_int)
mark = _bind("mark")
wants_ops = _bind("wants_ops", ctypes.c_bool)
optimizer_made = _bind("optimizer_made")
optimizer_gone = _bind("optimizer_gone")
optimizer_leads = _bind("optimizer_leads", ctypes.c_bool)
optimizer_done = _bind("optimizer_done", ctypes.c_bool)
outermost = _bind("outermost", ctypes.c_bool)
current_step = _bind("current_step", ctypes.c_int64)
step = _bind("step", ctypes.c_bool)
enter = _bind("enter", ctypes.c_int)
dry_run = _bind("dry_run")
rehearse = _bind("rehearse")
profile = _bind("profile", ctypes.c_int)
profiled = _bind("profiled")
bridge = _bind("bridge", ctypes.py_object)
observe = _bind("observe", ctypes.c_int64)
is_readable = _bind("is_readable", ctypes.c_bool)
is_nonfinite = _bind("is_nonfinite", ctypes.c_bool)
worst = _bind("worst", ctypes.c_uint)
expects_nonfinite = _bind("expects_nonfinite", ctypes.c_bool)
holds_arguments = _bind("holds_arguments", ctypes.c_bool)
borrow = _bind("borrow", ctypes.c_void_p)
give_back = _bind("give_back")
drain = _bind("drain", ctypes.c_int64)
oldest = _bind("oldest", ctypes.c_int64)
newest = _bind("newest", ctypes.c_int64)
#: The one call that lets go of the interpreter lock.
wait = ctypes.CDLL(PATH)["tcgd_hook_await"]
wait.restype = ctypes.c_bool
capture_prepare = _bind("capture_prepare")
capture_begin = _bind("capture_begin", ctypes.c_int)
capturing = _bind("capturing", ctypes.c_int)
capture_join = _bind("capture_join")
capture_claim = _bind("capture_claim")
capture_seal = _bind("capture_seal")
capture_end = _bind("capture_end")
graph_adopt = _bind("graph_adopt", ctypes.c_int)
graph_retire = _bind("graph_retire")
graph_dropped = _bind("graph_dropped")
graph_checked = _bind("graph_checked")
graph_fault = _bind("graph_fault", ctypes.c_bool)
replay = _bind("replay", ctypes.c_int)
replay_failed = _bind("replay_failed")
op_begin = _bind("op_begin")
op_input = _bind("op_input")
op_result = _bind("op_result")
op_blame = _bind("op_blame")
scaler_open = _bind("scaler_open", ctypes.c_int64)
scaler_is_open = _bind("scaler_is_open", ctypes.c_bool)
scaler_is_possible = _bind("scaler_is_possible", ctypes.c_bool)
scaler_factor = _bind("scaler_factor", ctypes.c_int64)
scaler_flag = _bind("scaler_flag", ctypes.c_int64)
scaler_decide = _bind("scaler_decide", ctypes.c_int64)
memory_history = _bind("memory_history", ctypes.c_int)
memory_is_followed = _bind("memory_is_followed", ctypes.c_bool)
memory_due = _bind("memory_due", ctypes.c_int)
memory_point = _bind("memory_point")
memory_judge = _bind("memory_judge", ctypes.c_bool)
memory_oom = _bind("memory_oom", ctypes.c_bool)
replicas = _bind("replicas", ctypes.c_int)
replica = _bind("replica")
drift_due = _bind("drift_due", ctypes.c_int)
drift_exchange = _bind("drift_exchange")
drift_judge = _bind("drift_judge", ctypes.c_int)
culprit = _bind("culprit", ctypes.c_int)
candidates = _bind("candidates")
is_complete = _bind("is_complete", ctypes.c_bool)
late = _bind("late")
evidence = _bind("evidence")
commit = _bind("commit", ctypes.c_bool)
inquire = _bind("inquire")
conclude = _bind("conclude")
recognise = _bind("recognise", ctypes.c_bool)
answer = _bind("answer", ctypes.c_bool)
is_dismissed = _bind("is_dismissed", ctypes.c_bool)
