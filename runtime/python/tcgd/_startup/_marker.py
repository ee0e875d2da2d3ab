"""A file that tells debuggers, through /proc, that tcgd is loaded. One that attaches early locks it.

It is empty, except while a debugger fetches the threads' stacks through it.
"""

import os

fd = -1


def create() -> None:
    global fd
    try:
        if fd < 0 and hasattr(os, "memfd_create"):
            fd = os.memfd_create("tcgd-resident")
        elif fd < 0:  # not every build of Python has that function
            import ctypes

            fd = ctypes.CDLL(None).memfd_create(b"tcgd-resident", 1)
    except (OSError, AttributeError):
        return


def close() -> None:
    global fd
    old, fd = fd, -1
    if old >= 0:
        os.close(old)
