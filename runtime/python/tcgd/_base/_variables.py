"""Reading a frame's variables without keeping their values alive."""

import inspect
import sys
from types import FrameType


def of(frame: FrameType) -> dict[str, object]:
    """A copy. It is empty if the frame cannot be read without harm."""
    code = frame.f_code
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return dict(frame.f_locals) if type(frame.f_locals) is dict else {}
    if sys.version_info >= (3, 13):
        return dict(frame.f_locals)
    # Before Python 3.13 the frame keeps a snapshot, which would outlive the variables, so that is emptied again.
    # Under a tracer or a profiler Python writes the snapshot back, and emptying it would delete them.
    if frame.f_trace is not None or sys.getprofile() is not None:
        return {}
    snapshot = frame.f_locals
    copy = dict(snapshot)
    is_programs = sys.getrefcount(snapshot) > 3  # it has called locals()
    for name in () if is_programs else (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
        snapshot.pop(name, None)
    return copy
