import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.space.expressions import Expression
from workbench.space.space import EmptySpace

VALUES = {
    "m": [-7, 0, 1, 2, 48, 2**40],
    "tm": [0, 2, 3, -1],
    "ratio": [0.5, -2.0],
    "order": ["row", "col", ""],
}
CONFIGS = [dict(zip(VALUES, row, strict=True)) for row in itertools.product(*VALUES.values())]
FUNCTIONS = {"ceil_div": lambda a, b: -(-a // b)}


def python_values(text):
    """Python's own answer at each config, or None where it has none."""
    code = compile(text, "rule", "eval")

    def value(config):
        try:
            return eval(code, dict(FUNCTIONS), config)
        except (ZeroDivisionError, ValueError):
            return None

    return [value(config) for config in CONFIGS]


def assert_matches_python(text):
    expected = python_values(text)
    result = Expression(text).evaluate({name: np.array([c[name] for c in CONFIGS]) for name in VALUES})
    values, undefined = (np.broadcast_to(part, len(CONFIGS)).tolist() for part in result)
    assert [None if skip else value for value, skip in zip(values, undefined, strict=True)] == expected

    space = wb.Space([wb.Knob.of(name, choices) for name, choices in VALUES.items()], [text])
    try:
        listed = [space.config(point) for point in space.listing.points]
    except EmptySpace:
        listed = []
    assert listed == [config for config, value in zip(CONFIGS, expected, strict=True) if value]


@pytest.mark.parametrize(
    "text",
    [
        "m % tm == 0",
        "m // tm",
        "0 < tm < m <= 48",
        "tm != 0 != m // tm",
        "1 > 2 < m // 0",
        "tm == 0 or m % tm == 0",
        "not (tm and m / tm > 1)",
        "m // tm if tm else ratio",
        "(m if tm > 0 else ratio) + 2**60 == 2**60 + 1",
        "(m if tm < 9 else ratio) & 1",
        "m in (1, 2, tm) and tm not in [0] and order in {'row', ''}",
        "order == 'row' and m > 1 or order < 'd'",
        "order or m",
        "order != 1",
        "min(order, 'm') == order",
        "m * m * m > 2**119",
        "m ** 5 % 7",
        "m ** tm",
        "2 ** (tm + 70) // 2**70",
        "m << tm",
        "m << 40 >> 79",
        "m + 2**63 > 2**63",
        "m * 2**13 + 1 > 9007199254740992.0",
        "9007199254740993 > 9007199254740992.0",
        "max(m, 2**63) - 2**63 + tm",
        "m * 1e999 > 0",
        "m * m < 1e999",
        "(m > 0) + (tm > 0) == 2",
        "-(m > 0)",
        "abs(m) >= max(tm, 2, ratio)",
        "ceil_div(m, tm) * tm - m < 2",
        "True",
        "0",
    ],
)
def test_examples_match_python(text):
    assert_matches_python(text)


def formatted(pattern, *parts):
    return st.builds(pattern.format, *parts)


def combine(inner):
    comparisons = st.sampled_from(["<", "<=", "==", "!=", ">", ">="])
    operators = st.sampled_from(["+", "-", "*", "/", "//", "%", "and", "or"])
    return st.one_of(
        formatted("({} {} {})", inner, operators, inner),
        formatted("({} {} {})", inner, operators | comparisons, inner),
        formatted("({} {} {} {} {})", inner, comparisons, inner, comparisons, inner),
        formatted("({} if {} else {})", inner, inner, inner),
        formatted("({} {} ({}, 2))", inner, st.sampled_from(["in", "not in"]), inner),
        formatted("({}({}))", st.sampled_from(["not ", "-", "abs"]), inner),
        formatted("{}({}, {})", st.sampled_from(["min", "max", "ceil_div"]), inner, inner),
    )


LEAVES = ["m", "tm", "m", "tm", "ratio", "0", "3", "(2**62)", "(m ** tm)", "(m << tm)", "(order == 'row')"]


@settings(max_examples=400)
@given(st.recursive(st.sampled_from(LEAVES), combine, max_leaves=8))
def test_random_expressions_match_python(text):
    assert_matches_python(text)


def test_a_value_keeps_pythons_type_and_does_not_wrap_round():
    value = Expression("min(n * n, 1e30)").value({"n": np.int32(100_000)})
    assert (value, type(value)) == (10**10, int)
    assert Expression("0 - n").value({"n": np.uint8(1)}) == -1


def test_a_value_that_does_not_exist_names_the_settings():
    with pytest.raises(wb.Error, match="no value at m=4, tm=0"):
        Expression("m // tm").value({"m": 4, "tm": 0})


@pytest.mark.parametrize(
    "text",
    [
        *(
            "print(m)",
            "m.real",
            "(m, 1)[0]",
            "[m for m in (1, 2)]",
            "lambda: 1",
            "(m := 1)",
            "f'{m}'",
            "None",
        ),
        *("m is 1", "m in order", "min(m)", "max(*m, 1)", "min(m, 1, key=abs)", "m @ m", "1j", "b'm'"),
    ],
)
def test_the_rest_of_python_is_refused(text):
    with pytest.raises(wb.Error, match="is not allowed"):
        Expression(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m > 1 && m < 4", "Write and, or and not"),
        ("m = 1", "Cannot read"),
        ("", "Cannot read"),
        ("m\0", "Cannot read"),
        ("-" * 5000 + "m", "Cannot read"),
        ("m + " * 5000 + "m", "at most 10,000 characters"),
        ("9 ** 9 ** 9 > m", "4096 bits"),
        ("m << 10**12", "4096 bits"),
        ("order * 10**9", "type that lacks it"),
        ("(order if m else 1) * 10**9", "type that lacks it"),
        ("order < 3", "type that lacks it"),
    ],
    ids=lambda text: repr(text[:24]),
)
def test_a_bad_expression_gets_its_reason(text, message):
    with pytest.raises(wb.Error, match=message):
        Expression(text).value({"m": 2, "order": "row"})
