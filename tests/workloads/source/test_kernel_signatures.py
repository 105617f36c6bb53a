"""Arguments that do not fit are refused when the kernel is made."""

import contextlib

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.workloads.source.reading.contents import read_parameters

Y = np.zeros(4, np.float32)


def fitted(parameter, value, prelude="", **options):
    source = f"{prelude}\nvoid f(float *y, {parameter}) {{}}"
    return wb.Kernel(source, "f", args={"y": Y, "v": value}, **options).snapshot()[0].arguments["v"]


@pytest.mark.parametrize(
    ("parameter", "value", "words"),
    [
        ("float *v", np.zeros(4), "it is float64, and the kernel reads float32"),
        ("const float v[]", np.zeros(4, np.int32), "it is int32"),
        ("int v", np.int64(1), "it is int64, and the kernel reads int32"),
        ("float v", np.int32(1), "it is int32"),
        ("int v", 1.5, "not a value of int32"),
        ("int v", 2**31, "not a value of int32"),
        ("unsigned v", -1, "not a value of uint32"),
        ("float *v", 1.0, "a pointer takes an array"),
        ("float v", Y, "a value takes a scalar"),
        ("float *v", [1.0], "not list"),
        ("float *v", Y.astype(">f4"), "byte order"),
        ("char *v", np.array(["a"]), "array or scalar of numbers"),
        ("struct size v", 3, "np.int32"),
        ("__half *v", Y.astype(ml_dtypes.bfloat16), "the kernel reads float16"),
        ("float *v, int n", Y, "takes 3 arguments, and args has 2"),
    ],
)
def test_a_misfit_is_refused(parameter, value, words):
    with pytest.raises(wb.Error, match=words):
        fitted(parameter, value)


@pytest.mark.parametrize(
    ("parameter", "value", "dtype"),
    [
        ("int v", 3, np.int32),
        ("const unsigned long long v", 2**63, np.uint64),
        ("size_t /* count, in floats */ v", 3, np.uint64),
        ("float v", 3, np.float32),
        ("double v", 0.5, np.float64),
        ("bool v", True, np.bool_),
        ("unsigned *v", np.zeros(2, np.int32), np.int32),
        ("uint16_t *v", Y.astype(np.float16), np.float16),
        ("float *v", Y.astype(np.complex64), np.complex64),
        ("const float4 *__restrict__ v", Y, np.float32),
        ("void *v", np.zeros(2), np.float64),
    ],
)
def test_what_fits(parameter, value, dtype):
    assert fitted(parameter, value).dtype == dtype


@pytest.mark.parametrize("prelude", ["typedef float real;", "#define real float", "using real = float;"])
def test_aliases_are_seen_through(prelude):
    with pytest.raises(wb.Error, match="reads float32"):
        fitted("real *v", np.zeros(2), prelude)


@pytest.mark.parametrize(
    "outside",
    [{"flags": "-Dreal=double"}, {"flags": ["-O2", "-D real=double"]}, {"knobs": {"real": ["double"]}}],
)
def test_a_type_that_is_set_from_outside_is_not_judged(outside):
    assert (
        fitted("real *v", np.zeros(2), "#ifndef real\n#define real float\n#endif", **outside).dtype == float
    )


def test_arguments_go_by_name_or_else_by_order():
    def order(*names):
        kernel = wb.Kernel("void f(float *a, float *b) {}", "f", args=dict.fromkeys(names, Y))
        return list(kernel.snapshot()[0].arguments)

    assert order("b", "a") == ["a", "b"] and order("q", "p") == ["q", "p"]
    with pytest.raises(wb.Error, match="'b' is in the place of f's parameter 'a'"):
        order("b", "q")


def test_a_misspelt_function_is_refused():
    with pytest.raises(wb.Error, match="Did you mean 'saxpy'"):
        wb.Kernel("// saxby\nvoid saxpy(float *y) { if (y) {} }", "saxby", args={"y": Y})


TYPES = {"float": "float32", "unsigned short int": "uint16", "long long": "int64", "signed char": "int8"}
gaps = st.sampled_from([" ", "\n\t", " /* ), { */ ", " // f(int x) {\n"])


@given(st.lists(st.tuples(st.sampled_from(list(TYPES)), st.booleans(), st.booleans()), max_size=5), gaps)
def test_any_spelling_of_a_plain_signature_is_read(declared, gap):
    texts = [
        gap.join([*["const"] * is_const, kind, *["*", "restrict"] * is_pointer, f"p{number}"])
        for number, (kind, is_pointer, is_const) in enumerate(declared)
    ]
    parameters = read_parameters(f"void f{gap}({','.join(texts)}){gap}{{ f(); }}", "f", {})
    assert [(p.dtype.name, p.is_pointer, p.is_const) for p in parameters] == [
        (TYPES[kind], *rest) for kind, *rest in declared
    ]


@given(
    st.lists(st.sampled_from([*'(),*[]=#<>&"\n{', "f", "int", "const", "/*", "//", "y", "..."]), max_size=9)
)
def test_any_text_is_read_or_refused(words):
    with contextlib.suppress(wb.Error):
        kernel = wb.Kernel(f"void f({' '.join(words)}) {{}}", "f", args={"y": Y})
        assert list(kernel.snapshot()[0].arguments) == ["y"]
