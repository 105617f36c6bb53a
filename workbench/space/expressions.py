"""A small part of Python's expression language, evaluated over whole columns of knob values.

The text is parsed and walked here, never passed to `eval`. Results equal Python's, element by element,
except that where Python would raise (dividing by zero, say) the element is marked undefined.
"""

import ast
import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from workbench.core import syntax
from workbench.core.errors import Error, unknown

_MOST_CHARACTERS = 10_000
_MOST_BITS = 4096
# Beyond this, int64 may overflow and float64 drops digits, so Python's own integers take over.
_EXACT_BITS = 52

_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
# Function: the fewest and the most arguments.
_FUNCTIONS = {"min": (2, 64), "max": (2, 64), "abs": (1, 1), "ceil_div": (2, 2)}


class Evaluated(NamedTuple):
    values: np.ndarray
    undefined: Any  # a boolean column, or False

    @property
    def truth(self) -> np.ndarray:
        return self.values != "" if self.values.dtype.kind == "U" else self.values.astype(bool, copy=False)


class Expression:
    def __init__(self, text: str) -> None:
        self.text = text
        if len(text) > _MOST_CHARACTERS:
            raise Error(f"An expression has at most {_MOST_CHARACTERS:,} characters.")
        try:
            self._tree = syntax.parse(text.strip(), mode="eval").body
            self.names = frozenset(self._check(self._tree))
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            reason = error.msg if isinstance(error, SyntaxError) else "it is too deeply nested, or not text"
            hint = " Write and, or and not." if "&&" in text or "||" in text else ""
            raise Error(f"Cannot read the expression {text!r}: {reason}.{hint}") from None

    def require_names(self, known: Collection[str]) -> None:
        for name in sorted(self.names):
            if name not in known:
                raise Error(f"In {self.text!r}: {unknown('name', name, known)}")

    def conjuncts(self) -> list[str]:
        """The sides of an `and` and the links of a chained comparison, or else the whole expression."""
        try:
            return [ast.unparse(part) for part in _conjuncts(self._tree)]
        except RecursionError:
            return [self.text]

    def evaluate(self, columns: Mapping[str, Any]) -> Evaluated:
        try:
            with np.errstate(all="ignore"):
                return self._evaluate(columns)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            cause = (
                "it applies an operator to a type that lacks it" if isinstance(error, TypeError) else error
            )
            raise Error(f"Cannot evaluate {self.text!r}: {cause}.") from None

    def _evaluate(self, columns: Mapping[str, Any]) -> Evaluated:
        known: dict[str, Evaluated] = {}

        def walk(node: ast.expr) -> Evaluated:
            if (text := self._repeated.get(node)) is None:
                return _evaluate(node, columns, walk)
            if text not in known:
                known[text] = _evaluate(node, columns, walk)
            return known[text]

        return walk(self._tree)

    @functools.cached_property
    def _repeated(self) -> dict[ast.AST, str]:
        """The text of each term that occurs again, as in a size that is built from other sizes."""
        lines = self.text.strip().encode().splitlines()
        texts: dict[ast.AST, str] = {
            node: lines[node.lineno - 1][node.col_offset : node.end_col_offset].decode()
            for node in ast.walk(self._tree)
            if isinstance(node, ast.expr) and node.lineno == node.end_lineno
        }
        counts = Counter(texts.values())
        return {node: text for node, text in texts.items() if counts[text] > 1}

    def value(self, settings: Mapping[str, Any]) -> Any:
        """The result for one config, as a plain Python value."""
        given = {name: settings[name] for name in self.names if name in settings}
        is_plain = all(type(each) in (int, bool, str) for each in given.values())
        return _plain_value(self, **given) if is_plain else self._value(given)

    def _value(self, settings: Mapping[str, Any]) -> Any:
        result = self.evaluate(settings)
        if np.any(result.undefined):
            given = ", ".join(f"{name}={settings[name]}" for name in sorted(self.names))
            raise Error(
                f"{self.text!r} has no value at {given}: it divides by zero or shifts by a negative count."
            )
        return result.values.item()

    def _check(self, node: ast.expr) -> set[str]:
        """The names that a node reads. Refuses anything outside the language."""
        children: list[ast.expr]
        match node:
            case ast.Name(id=name):
                return {name}
            case ast.Constant(value=int() | float() | str()):
                children = []
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                children = [left, right]
            case ast.UnaryOp(op=ast.Not() | ast.USub() | ast.UAdd(), operand=operand):
                children = [operand]
            case ast.BoolOp(values=values):
                children = values
            case ast.IfExp(test=test, body=body, orelse=orelse):
                children = [test, body, orelse]
            case ast.Compare(
                left=left,
                ops=[ast.In() | ast.NotIn()],
                comparators=[ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items)],
            ):
                children = [left, *items]
            case ast.Compare(left=left, ops=ops, comparators=rest) if set(map(type, ops)) <= {*_COMPARISONS}:
                children = [left, *rest]
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if _takes(
                name, len(arguments)
            ):
                children = arguments
            case _:
                raise Error(
                    f"{ast.unparse(node)!r} is not allowed in {self.text!r}. Expressions have numbers, text, "
                    "names, arithmetic, comparisons, in (...), and, or, not, if-else, min(a, b), max(a, b), "
                    "abs(a) and ceil_div(a, b)."
                )
        return set().union(*map(self._check, children))


def _takes(function: str, count: int) -> bool:
    return function in _FUNCTIONS and _FUNCTIONS[function][0] <= count <= _FUNCTIONS[function][1]


def _conjuncts(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.BoolOp(op=ast.And(), values=values):
            return [part for value in values for part in _conjuncts(value)]
        case ast.Compare(left=left, ops=ops, comparators=rest):
            return [ast.Compare(a, [op], [b]) for a, op, b in zip((left, *rest), ops, rest, strict=False)]
    return [node]


def _column(values: Any) -> np.ndarray:
    """Narrow and unsigned types would wrap round where Python's numbers do not."""
    column = np.atleast_1d(values)
    if column.dtype == np.uint64:
        return column.astype(object)
    return column.astype(
        {"i": np.int64, "u": np.int64, "f": float}.get(column.dtype.kind, column.dtype), copy=False
    )


@functools.lru_cache(maxsize=4096, typed=True)
def _plain_value(expression: Expression, /, **settings: Any) -> Any:
    """A kernel's layout asks for the same sizes again and again."""
    return expression._value(settings)


def _evaluate(node: ast.expr, columns: Mapping[str, Any], walk: Callable[[ast.expr], Evaluated]) -> Evaluated:
    match node:
        case ast.Name(id=name):
            return Evaluated(_column(columns[name]), False)
        case ast.Constant(value=value):
            return Evaluated(_column(value), False)
        case ast.BinOp(left=left, op=op, right=right):
            return _arithmetic(type(op), walk(left), walk(right))
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            inner = walk(operand)
            return Evaluated(~inner.truth, inner.undefined)
        case ast.UnaryOp(op=op, operand=operand):
            return _negate(walk(operand)) if isinstance(op, ast.USub) else walk(operand)
        case ast.BoolOp(op=ast.And(), values=values):
            return functools.reduce(_and, map(walk, values))
        case ast.BoolOp(values=values):
            return functools.reduce(lambda a, b: _choose(a, a, b), map(walk, values))
        case ast.IfExp(test=test, body=body, orelse=orelse):
            return _choose(walk(test), walk(body), walk(orelse))
        case ast.Compare(left=left, ops=[ast.In() | ast.NotIn() as op], comparators=[collection]):
            item, found = walk(left), Evaluated(np.array([False]), False)
            for member in map(walk, collection.elts):  # type: ignore[attr-defined]
                found = _combine(np.logical_or, found, _compare(operator.eq, item, member))
            return Evaluated(found.values != isinstance(op, ast.NotIn), found.undefined | item.undefined)
        case ast.Compare(left=left, ops=ops, comparators=rest):
            sides = [walk(side) for side in (left, *rest)]
            links = (_compare(_COMPARISONS[type(op)], *sides[i : i + 2]) for i, op in enumerate(ops))
            return functools.reduce(_and, links)
        case ast.Call(func=ast.Name(id=name), args=arguments):
            return _call(name, [walk(argument) for argument in arguments])
    raise AssertionError(f"{ast.dump(node)} passed the check")


def _call(function: str, arguments: list[Evaluated]) -> Evaluated:
    first = arguments[0]
    if function == "abs":
        return Evaluated(np.abs(first.values), first.undefined)
    if function == "ceil_div":
        return _negate(_arithmetic(ast.FloorDiv, _negate(first), arguments[1]))
    beats = operator.lt if function == "min" else operator.gt
    return functools.reduce(lambda best, other: _choose(_compare(beats, other, best), other, best), arguments)


def _compare(function: Callable[[Any, Any], Any], a: Evaluated, b: Evaluated) -> Evaluated:
    # NumPy would round a large integer to compare it with a float.
    if {a.values.dtype.kind, b.values.dtype.kind} == {"i", "f"}:
        whole = a.values if a.values.dtype.kind == "i" else b.values
        if _magnitude(whole).bit_length() > _EXACT_BITS:
            a, b = (side._replace(values=side.values.astype(object)) for side in (a, b))
    return _combine(function, a, b)


def _combine(function: Callable[[Any, Any], Any], a: Evaluated, b: Evaluated) -> Evaluated:
    return Evaluated(function(a.values, b.values), a.undefined | b.undefined)


def _negate(a: Evaluated) -> Evaluated:
    return _arithmetic(ast.Sub, Evaluated(np.array([0]), False), a)


def _and(a: Evaluated, b: Evaluated) -> Evaluated:
    return _choose(a, b, a)


def _choose(test: Evaluated, then: Evaluated, otherwise: Evaluated) -> Evaluated:
    """Only the branch that is taken can make the result undefined, as with Python's short circuit."""
    truth, sides = test.truth, [then.values, otherwise.values]
    # NumPy would turn integers into floats, and numbers into text.
    if len({side.dtype.kind.replace("b", "i") for side in sides}) > 1:
        sides = [side.astype(object) for side in sides]
    undefined = test.undefined | (truth & then.undefined) | (~truth & otherwise.undefined)
    return Evaluated(np.where(truth, *sides), undefined)


def _arithmetic(op: type, a: Evaluated, b: Evaluated) -> Evaluated:
    left, right = (
        side.values.astype(np.int64) if side.values.dtype == bool else side.values for side in (a, b)
    )
    if "U" in (left.dtype.kind, right.dtype.kind):
        raise TypeError
    illegal: Any = False
    if op in (ast.Div, ast.FloorDiv, ast.Mod):
        illegal = right == 0
    elif op in (ast.LShift, ast.RShift):
        illegal = right < 0
    elif op is ast.Pow:
        illegal = ((left == 0) & (right < 0)) | ((left < 0) & (right % 1 != 0))
    if np.any(illegal):
        right = np.where(illegal, 1, right)
    bits = _result_bits(op, left, right)
    if bits > _MOST_BITS:
        raise OverflowError(f"it reaches numbers of over {_MOST_BITS} bits")
    if bits > _EXACT_BITS or (op is ast.Pow and np.any(right < 0)):
        left, right = left.astype(object), right.astype(object)
    return Evaluated(_ARITHMETIC[op](left, right), a.undefined | b.undefined | illegal)


def _magnitude(values: np.ndarray) -> int:
    largest = max(-values.min(initial=0, keepdims=True).item(), values.max(initial=0, keepdims=True).item())
    # An infinity or a NaN hides the other values, so take them to be large.
    return int(largest) if largest < math.inf else 1 << _EXACT_BITS


def _result_bits(op: type, left: np.ndarray, right: np.ndarray) -> int:
    a, b = _magnitude(left), _magnitude(right)
    if op is ast.Pow:
        return a.bit_length() * b if a > 1 else 1
    if op is ast.LShift:
        return a.bit_length() + b
    return (a * b if op is ast.Mult else a + b).bit_length()
