"""What `tcgd doctor` runs in the program's Python. It prints a finding on the private names that PyTorch lacks."""

import inspect
import json
import os
import pkgutil
import re
import sys
import types


def has(path: str) -> bool:
    """tcgd/_torch/_needs.py gives the form of a path."""
    owner, _, attribute = path.partition(":")
    try:
        found = pkgutil.resolve_name("torch." + owner)
        return not attribute or re.search(rf"\b{attribute}\b", inspect.getsource(found)) is not None
    except (ImportError, AttributeError):
        return False


def check() -> "tuple[str, str, str | None]":
    """The status, the detail and the advice."""
    try:
        import torch
    except ModuleNotFoundError as error:
        return "absent", f"{sys.executable}: {error}", "Only probing needs it. Name the job's Python with --python."
    # tcgd/__init__.py would install the hooks.
    package = sys.modules["tcgd"] = types.ModuleType("tcgd")
    package.__path__ = [os.path.join(os.path.dirname(os.path.dirname(__file__)), "tcgd")]
    from tcgd._torch import _compile, _needs  # noqa: F401 - it adds its needs

    lacking = {}
    for loss, paths in _needs.NEEDS.items():
        # A build without CUDA has no use for those of its allocator and streams.
        needed = (path for path in paths if torch.version.cuda or "._cuda_" not in path)
        if names := [f"torch.{path}" for path in needed if not any(map(has, path.split("|")))]:
            lacking[loss] = ", ".join(names)
    if not lacking:
        return "ok", f"{torch.__version__} has every private name that tcgd uses", None
    detail = f"{torch.__version__} lacks {'; '.join(lacking.values())}"
    return "failed" if _needs.EVERYTHING in lacking else "limited", detail, f"So {'; '.join(lacking)}."


print("\n" + json.dumps({"name": "pytorch", **dict(zip(("status", "detail", "advice"), check()))}))  # noqa: B905
