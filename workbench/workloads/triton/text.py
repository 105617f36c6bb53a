"""A Triton function as text, with every helper and global that it uses. Rows store it, to be read."""

import ast
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from workbench.workloads.triton.values import is_triton, label, plain


def source_text(function: Any, constants: Iterable[Any]) -> str:
    """`constants` are values that its constexprs may take. Those that are functions are listed too."""
    functions = [function]
    variables: dict[str, None] = {}

    def add(value: Any) -> None:
        if isinstance(value, tuple):
            for item in value:
                add(item)
        elif is_users(value) and not any(value is each for each in functions):
            functions.append(value)

    add(plain(tuple(constants)))
    for each in functions:  # the list grows as helpers are found
        for node in ast.walk(each.parse()):
            value = global_value(node, each)
            add(plain(value))
            if (is_triton(value, "constexpr") or is_triton(value, "dtype")) and (
                name := ast.unparse(node)
            ) != label(value):
                variables[f"{name} = tl.constexpr({label(value)})\n"] = None
    return "\n\n".join(filter(None, ["".join(variables), *map(_definition, functions)]))


def is_users(value: Any) -> bool:
    """Whether it is a Triton function, and not one of Triton's own."""
    return is_triton(value, "JITCallable") and not value.__module__.startswith("triton.")


def global_value(node: ast.AST, function: Any) -> Any:
    """What `NAME` or `module.NAME` means in a function. None for a local name, and for any other node."""
    if isinstance(node, ast.Name) and node.id not in function.fn.__code__.co_varnames:
        return function.get_capture_scope().get(node.id)
    if isinstance(node, ast.Attribute) and isinstance(
        owner := global_value(node.value, function), ModuleType
    ):
        return getattr(owner, node.attr, None)
    return None


def _definition(function: Any) -> str:
    decorator = "jit" if is_triton(function, "JITFunction") else "constexpr_function"
    return f"@triton.{decorator}\n{function.src}"
