"""Import tcgd, which hooks torch when the program imports that. The launcher puts this folder first on PYTHONPATH.

Every Python process below the launcher runs this file, so it and the package's top level stay light.
"""

import os
import sys

_BOOT = os.path.dirname(os.path.abspath(__file__))


def _import_tcgd() -> None:
    sys.path.insert(0, os.path.dirname(_BOOT))
    try:
        __import__("tcgd")
    except Exception as error:
        sys.stderr.write(f"tcgd: process {os.getpid()} is not probed: {error!r}\n")
    finally:
        sys.path.remove(os.path.dirname(_BOOT))


def _chain() -> None:
    """Run the sitecustomize that this file hides, and leave that one in sys.modules."""
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _BOOT]
if "TCGD_SEED" in os.environ:
    import random

    random.seed(int(os.environ["TCGD_SEED"]) + int(os.environ.get("RANK", "0")))
if sys.version_info >= (3, 10):  # noqa: UP036 - a launched script may call any Python
    _import_tcgd()
_chain()
