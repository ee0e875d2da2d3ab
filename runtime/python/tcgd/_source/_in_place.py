"""Finding, in a module's source, the operations that may have written to a tensor in place.

Nothing follows the operations inside a module, since that would slow it down and switch off PyTorch's fast paths.
"""

import ast
import inspect
import linecache
import re
from collections.abc import Iterator
from types import FunctionType
from typing import NamedTuple

from torch import nn

from tcgd import _torch
from tcgd._source._lines import Line

_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow", ast.Mod: "remainder"}
_MAX_FUNCTIONS = 32


class Operation(NamedTuple):
    name: str  # as normalised()
    target: str | None  # the expression that it writes to, if it does
    line: Line


def normalised(name: str) -> str:
    """The same for an autograd node and the function that makes it: MaskedFillBackward0 and masked_fill_."""
    return re.sub(r"backward\d*$", "", name.rpartition("::")[2].replace("_", "").lower())


def _functions(module: nn.Module) -> Iterator[FunctionType]:
    """Its forward, and the methods and functions which that names, other than PyTorch's."""
    found = [inspect.getattr_static(module, "forward", None)]
    for candidate in found:
        function = inspect.unwrap(candidate) if isinstance(candidate, FunctionType) else None
        if isinstance(function, FunctionType) and not function.__code__.co_filename.startswith(_torch.FOLDER):
            yield function
            for name in function.__code__.co_names:
                named = inspect.getattr_static(type(module), name, None) or function.__globals__.get(name)
                if isinstance(named, FunctionType) and named not in found and len(found) < _MAX_FUNCTIONS:
                    found.append(named)


def _definition(function: FunctionType) -> ast.AST | None:
    code = function.__code__
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    except (SyntaxError, ValueError):
        return None
    named = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name == code.co_name)
    starts = {min([node.lineno, *(each.lineno for each in node.decorator_list)]): node for node in named}
    return starts.get(code.co_firstlineno)


def _of_call(call: ast.Call, module: nn.Module) -> tuple[str, ast.expr | None]:
    function, keywords = call.func, {keyword.arg: keyword.value for keyword in call.keywords}
    name = function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "")
    owner = function.value if isinstance(function, ast.Attribute) else None
    first = call.args[0] if call.args else None
    child = _torch.children_of(module).get(name) if getattr(owner, "id", "") == "self" else None
    if child is not None:
        return f"self.{name}", first if vars(child).get("inplace") else None
    if name.endswith("_") and not name.startswith("_") and name != "requires_grad_":
        is_function = owner is None or ast.unparse(owner).partition(".")[0] in ("torch", "nn", "F")
        return normalised(name), first if is_function else owner
    if "inplace" in keywords and getattr(keywords["inplace"], "value", True):
        return normalised(name), first
    return normalised(name), keywords.get("out")


def _of_node(node: ast.AST, module: nn.Module) -> tuple[str, ast.expr | None] | None:
    if isinstance(node, ast.AugAssign | ast.BinOp):
        return _OPERATORS.get(type(node.op), ""), getattr(node, "target", None)
    if isinstance(node, ast.Assign):
        return next((("setitem", each) for each in node.targets if isinstance(each, ast.Subscript)), None)
    return _of_call(node, module) if isinstance(node, ast.Call) else None


def operations(module: nn.Module) -> list[Operation]:
    """Those of its own code, in the order in which each function runs them. A child's call is named `self.CHILD`."""
    found = []
    for function in _functions(module):
        code, definition = function.__code__, _definition(function)
        nodes = (node for node in ast.walk(definition) if isinstance(node, ast.expr | ast.stmt)) if definition else ()
        for node in sorted(nodes, key=lambda node: (node.end_lineno, node.end_col_offset, -node.col_offset)):
            if (operation := _of_node(node, module)) is not None:
                name, target = operation
                line = code.co_filename, node.lineno, code.co_name
                found.append(Operation(name, None if target is None else ast.unparse(target), line))
    return found
