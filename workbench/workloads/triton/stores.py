"""Which of a Triton function's pointers it may write through. Triton has no `const`, so this reads its code.

It errs towards "may write": a pointer is read-only only if nothing derived from it reaches a store, an
atomic, inline assembly or a function that cannot be read.
"""

import ast
from collections import defaultdict
from typing import Any

from workbench.workloads.triton.text import global_value, is_users
from workbench.workloads.triton.values import is_triton

# What these give is data or a description, and no longer the address.
_LOADS = frozenset({"load", "gather", "dtype", "type", "shape", "block_shape"})
# These methods and built-ins write nothing, and what they give may still be the address.
_PURE = frozenset(
    {"advance", "make_block_ptr", "make_tensor_descriptor", "multiple_of", "max_contiguous", "max_constancy"}
    | {"to", "cast", "where", "reshape", "broadcast_to", "expand_dims", "trans", "permute", "assume"}
    | {"static_assert", "static_print", "len", "isinstance", "constexpr"}
)


def written_parameters(function: Any, callers: tuple[Any, ...] = ()) -> set[str]:
    made_from: dict[str, set[str]] = defaultdict(set)
    written: set[str] = set()
    for node in ast.walk(function.parse()):
        for target, value in _assignments(node):
            for name in _names(target):
                made_from[name] |= _names(value)
        if isinstance(node, ast.Call):
            for argument in _written_arguments(node, (*callers, function)):
                written |= _names(argument)
    while more := set().union(*(made_from[name] for name in written)) - written:
        written |= more
    return written & set(function.arg_names)


def _assignments(node: ast.AST) -> list[tuple[ast.AST, ast.AST]]:
    if isinstance(node, ast.Assign):
        return [(target, node.value) for target in node.targets]
    if isinstance(node, ast.AugAssign | ast.AnnAssign | ast.NamedExpr) and node.value:
        return [(node.target, node.value)]
    return [(node.target, node.iter)] if isinstance(node, ast.For | ast.comprehension) else []


def _names(node: ast.AST) -> set[str]:
    """Those whose addresses the expression may hold."""
    if isinstance(node, ast.Name):
        return {node.id}
    named = node.func if isinstance(node, ast.Call) else node
    if isinstance(named, ast.Attribute) and named.attr in _LOADS:
        return set()
    return set().union(*map(_names, ast.iter_child_nodes(node)))


def _written_arguments(call: ast.Call, callers: tuple[Any, ...]) -> list[ast.AST]:
    callee, everything = global_value(call.func, callers[-1]), [call.func, *call.args, *call.keywords]
    if is_triton(callee, "ConstexprFunction"):  # it runs in the compiler
        return []
    if not is_users(callee):
        word = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
        if word in _LOADS | _PURE:
            return []
        if callee is not None and str(word).startswith(("store", "atomic_")):  # of `tl`, and not a method
            return [*call.args[:1], *(each for each in call.keywords if each.arg in ("pointer", "desc"))]
        return [*everything]
    is_unpacked = any(isinstance(each, ast.Starred) for each in call.args)
    if is_unpacked or any(callee is caller for caller in callers):
        return [*everything]
    written = written_parameters(callee, callers)
    if callee.fn.__code__.co_argcount < len(call.args):  # it takes *args
        return [*everything] if written else []
    given = dict(zip(callee.arg_names, call.args, strict=False))
    given |= {keyword.arg: keyword.value for keyword in call.keywords}
    return [value for name, value in given.items() if name in written]
