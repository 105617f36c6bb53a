"""How tables and BLAS libraries spell types, transposes and the like.

Each function raises `Unsupported` for a value that it knows and graphs lack, and `Error` for any other.
"""

import math
import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from workbench.core.errors import Error, Unsupported
from workbench.problems.benchdnn.operands import read_dtype
from workbench.problems.readers.gemm import Scaling
from workbench.tensors.dtypes import spell_dtype

T = TypeVar("T")


def _by_spelling(spellings: Mapping[T, str]) -> dict[str, T]:
    return {word: value for value, words in spellings.items() for word in words.split()}


_DTYPES = _by_spelling(
    {
        "f32": "fp32 float single s 32f",
        "f16": "fp16 half h 16f",
        "bf16": "bfp16 bfloat 16bf",
        "f64": "fp64 double d 64f",
        "tf32": "xf32 tfloat32",
        "s8": "i8 char 8i",
        "u8": "8u",
        "s4": "i4",
        "s32": "i32 int 32i",
        "f8_e4m3": "fp8 f8 e4m3 fe4m3 e4m3fn fp8e4m3 fp8_e4m3 fp8_e4m3fn f8e4m3 f8e4m3fn float8_e4m3 8f_e4m3",
        "f8_e5m2": "bf8 e5m2 fe5m2 fp8e5m2 fp8_e5m2 f8e5m2 8f_e5m2",
        "f4_e2m1": "fp4 f4 e2m1 fe2m1",
    }
)
# Complex numbers, 6-bit floats, block-scaled types and bits.
_FOREIGN_DTYPE = re.compile(
    r".*(complex|e2m3|e3m2|float4|float6).*|[cz]|c[bt]?[fsu][0-9]+|b?[fi][0-9]+_c|(bf|fp?)6|(mx|nv).+|b1"
)
_YES, _NO = "1 1.0 true yes y on wahr vrai", "0 0.0 false no n off none - falsch faux"


def _one_of(wanted: str, spellings: Mapping[T, str], foreign: str = "", what: str = "") -> Callable[[str], T]:
    """`foreign` matches the values that are unsupported."""
    known = _by_spelling(spellings)

    def read(text: str) -> T:
        word = text.lower().replace(" ", "").replace("_", "")
        if word in known or (word := word.replace("-", "")) in known:
            return known[word]
        if foreign and re.fullmatch(foreign, word):
            raise Unsupported(f"The {what} {text} is not supported.")
        raise Error(f"It must be {wanted}.")

    return read


switch = _one_of("true or false", {True: _YES, False: _NO})
# A real matrix's conjugate transpose, C, is its transpose.
transpose = _one_of(
    "N or T",
    {
        True: f"t c trans transpose transposed cublasopt hipblasopt {_YES}",
        False: f"f notrans cublasopn hipblasopn {_NO}",
    },
)
column_major = _one_of(
    "row or column",
    {False: "row r rowmajor ab abc", True: "column col c columnmajor colmajor ba acb"},
    foreign="[nt]k[0-9]+",
    what="interleaved layout",
)
image_tag = _one_of(
    "NCHW or NHWC",
    {"abx": "nchw ncdhw channelsfirst", "axb": "nhwc ndhwc channelslast"},
    foreign="[nchwdrsk0-9]+",
    what="layout",
)
attention_tag = _one_of(
    "BHSD, BSHD or SBHD", {"abcd": "bhsd abcd abx", "acbd": "bshd acbd", "cabd": "sbhd cabd"}, "thd", "layout"
)
causal = _one_of(
    "true, false or bottom_right",
    {"false": _NO, "top_left": f"topleft upperleft {_YES}", "bottom_right": "bottomright lowerright"},
)
direction = _one_of(
    "fprop, dgrad or wgrad",
    {
        "FWD_D": "fprop fwd forward fwdd",
        "BWD_D": "dgrad bwd bwdd bwddata backwarddata",
        "BWD_W": "wgrad wrw bwdw bwdweights backwardweights",
    },
)
activation = _one_of(
    "none, relu, gelu, silu, sigmoid or tanh",
    {
        "": f"identity linear {_NO}",
        "relu": "relu",
        "gelu_tanh": "gelu gelutanh",  # as in cuBLASLt and hipBLASLt
        "gelu_erf": "geluerf",
        "swish:1": "silu swish",
        "logistic": "sigmoid",
        "tanh": "tanh",
    },
    foreign="clamp|[sgr]e?(wi)?glu|d(gelu|relu)|.+elu|elu|relu6|mish|hard.+|softmax",
    what="activation",
)
_SCALINGS: dict[Scaling, str] = {"": f"void {_NO}", "scalar": f"s scalar {_YES}", "vector": "2 v vector"}
scaling = _one_of("0, 1 or 2", _SCALINGS, foreign="[0-9]+|b.+", what="block scaling")


def dtype(text: str) -> str:
    """oneDNN's name, or tf32. An fnuz type gives the standard one with the same bits."""
    name = re.sub(r"^(torch|np|jnp|numpy|tl|dtypes)\.|^(cuda|hip)_r_|_?fnuz|_r$|\s", "", text.lower())
    if _FOREIGN_DTYPE.fullmatch(name):
        raise Unsupported(f"The dtype {text} is not supported.")
    name = _DTYPES.get(name) or spell_dtype(name)
    return name if name == "tf32" else read_dtype(name)


def dtypes(text: str) -> tuple[str, ...]:
    """One for all, or src:wei:dst."""
    names = tuple(map(dtype, text.split(":")))
    if len(names) not in (1, 3):
        raise Error(f"Give one data type, or three as src:wei:dst, not {text!r}.")
    return names * (3 // len(names))


def optional_dtype(text: str) -> str | None:
    is_absent = text.lower() in ("none", "void", "default", "undef", "invalid", "non-supported type", "-")
    return None if is_absent else dtype(text)


def bias(text: str) -> bool | str:
    """Whether there is one, or its dtype."""
    try:
        return switch(text)
    except Error:
        return optional_dtype(text) or False


def operand(text: str) -> tuple[str | None, bool | None]:
    """CUTLASS's `bf16:column`: the dtype, and whether it is column-major."""
    name, _, order = text.partition(":")
    order = {"n": "column", "t": "row"}.get(order, order)
    return optional_dtype(name), column_major(order) if order else None


def transposes(text: str) -> tuple[bool, bool]:
    if not re.fullmatch("[NT]{2}", text.upper()):
        raise Error("It must be NN, NT, TN or TT.")
    return transpose(text[0]), transpose(text[1])


def layouts(text: str) -> tuple[bool | None, ...]:
    """`rcr`: whether each of A, B and D is column-major."""
    if not re.fullmatch("[rc]{2,3}", text.lower()):
        raise Error("It must be a letter, r or c, for each matrix, as in rcr.")
    return (*(letter == "c" for letter in text.lower()), None)[:3]


def fpmath(text: str) -> str | None:
    """What a compute type lets f32 operands be rounded to. The accumulator's type does not matter."""
    found = re.search(r"(xf32|tf32|^x$)|(?:32f?_|fast_)(bf16|16bf)|(?:32f?_|fast_)(f16|16f)", text.lower())
    return ("tf32", "bf16", "f16")[found.lastindex - 1] if found and found.lastindex else None


def whole_number(text: str) -> int:
    if not text.isdecimal() or len(text) > 18:
        raise Error("It must be a whole number of 0 or more.")
    return int(text)


def real(text: str) -> float:
    if re.fullmatch(r"\(.+[:,].+\)|.+\+i-?[0-9.]+", text):  # as rocBLAS and CUTLASS print one
        raise Unsupported(f"The complex number {text} is not supported.")
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise Error("It must be a number.")
    return number


def absent(what: str) -> Callable[[str], None]:
    """For a field that is supported only when it is off."""

    def read(text: str) -> None:
        if text.lower() not in _NO.split():
            raise Unsupported(f"{what} is not supported.")

    return read


def plain_product(text: str) -> None:
    """The routine that a call or a CUTLASS kernel is for."""
    pattern = (
        r"matmul|universal|array|batched|((roc|hip)blas_?)?[hsdcz]?gemm(_?strided)?(_?batched)?(_?ex)?(_64)?"
    )
    if not re.fullmatch(pattern, text.lower()):
        raise Unsupported(f"The operation {text} is not supported.")
