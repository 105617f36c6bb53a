"""The text that a history keeps of a function, for people to read. It is never run."""

import ast
import linecache
from collections.abc import Iterator
from types import CodeType

from workbench.core import syntax
from workbench.core.callables import bytecode
from workbench.core.callables.portable import Portable
from workbench.core.callables.reach import Reach
from workbench.engines.sources import PYTHON, KernelSource

_Definition = ast.FunctionDef | ast.Lambda


def recorded_source(name: str, function: Portable) -> KernelSource:
    """It changes only when the fingerprint does, so it has no comments or docstrings."""
    files = {file: _parse(file) for file in {code.co_filename for code in function.codes}}
    found = (_definition(code, *parsed) for code in function.codes if (parsed := files[code.co_filename]))
    texts = dict.fromkeys(_text(node) for node in found if node)
    heading = f"# {name}, and the user's functions that it calls. Fingerprint: {function.fingerprint}"
    return KernelSource("function.py", "\n\n".join([heading, *texts]), name, compiler=PYTHON)


def _parse(file: str) -> tuple[ast.Module, CodeType] | None:
    try:
        tree = syntax.parse("".join(linecache.getlines(file)))
        return tree, compile(tree, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError):  # such as a cell with magics
        return None


def _definition(code: CodeType, tree: ast.Module, compiled: CodeType) -> _Definition | None:
    """It is found by what it does, because its file may have been edited since it was imported."""
    wanted = Reach().digest(code)
    for twin in bytecode.nested(compiled):
        if twin.co_name == code.co_name and Reach().digest(twin) == wanted:
            return next(_definitions_of(twin, tree), None)
    return None


def _definitions_of(code: CodeType, tree: ast.Module) -> Iterator[_Definition]:
    places = {(line, column) for line, _, column, _ in code.co_positions()}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            if min([node.lineno, *(each.lineno for each in node.decorator_list)]) == code.co_firstlineno:
                yield node
        elif isinstance(node, ast.Lambda) and (node.body.lineno, node.body.col_offset) in places:
            yield node


def _text(definition: _Definition) -> str:
    for node in ast.walk(definition):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return ast.unparse(definition)
