"""A GEMM call from named fields: a table's columns, a bench program's flags, or a log line's keys."""

import itertools
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypeVar

from workbench.core.errors import Error, Unsupported
from workbench.problems.benchdnn.descriptors import make_label
from workbench.problems.benchdnn.drivers import Entry
from workbench.problems.readers import values
from workbench.problems.readers.gemm import Gemm, Sizes, Strides
from workbench.tensors.dtypes import FP8, INTEGERS

T = TypeVar("T")

SIZES = ("m", "n", "k")
_STRIDES = [(f"ld{matrix}", f"stride{matrix}") for matrix in "abcd"]
NUMBERS = frozenset({*SIZES, "batch", "count", *itertools.chain(*_STRIDES)})
_PLAIN_NUMBERS = frozenset({*SIZES, "batch", "count"})

_TYPE, _LAYOUT = "type dtype dt datatype precision", "layout order major"
_TRANSPOSE = "trans transpose transposed"
_A, _B, _D = "a src lhs x", "b wei weight weights rhs w", "d dst out output result res"


def _paired(firsts: str, seconds: str) -> str:
    """`a_type` and `type_a` mean the same."""
    return " ".join(f"{a}{b} {b}{a}" for a in firsts.split() for b in seconds.split())


# Each field's reader, and its names as `simplified` gives them, best first. Numbers have no reader here.
_FIELDS: dict[str, tuple[Callable[[str], Any] | None, str]] = {
    **{size: (None, f"{size} size{size}") for size in SIZES},
    "batch": (None, "batch batchsize batchcount batches b"),
    "count": (None, "count counts calls callcount numcalls occurrences weight"),
    "name": (None, "name layer layername label"),
    **{name: (None, name) for name in itertools.chain(*_STRIDES)},
    "dtype": (values.dtypes, "dtype datatype dt precision type"),
    "intype": (values.dtype, _paired("in input ab", _TYPE)),
    "atype": (values.dtype, _paired(_A, _TYPE)),
    "btype": (values.dtype, _paired(_B, _TYPE)),
    "ctype": (values.optional_dtype, _paired("c", _TYPE)),
    "outtype": (values.dtype, _paired(_D, _TYPE).removeprefix("dtype ")),
    "quantized": (values.dtype, "qdtypew"),
    **{matrix: (values.operand, matrix) for matrix in "abcd"},
    "transa": (values.transpose, f"{_paired('a', _TRANSPOSE)} opa ta at"),
    "transb": (values.transpose, f"{_paired('b', _TRANSPOSE)} opb tb bt"),
    "trans": (values.transposes, "trans transab transpose transposes layout"),
    "layouts": (values.layouts, "layout layouts"),
    "alayout": (values.column_major, f"{_paired('a', _LAYOUT)} stag"),
    "blayout": (values.column_major, f"{_paired('b', _LAYOUT)} wtag"),
    "dlayout": (values.column_major, f"{_paired('d out output c', _LAYOUT)} dtag"),
    "bias": (values.bias, "biasvector hasbias usebias withbias bias"),
    "biastype": (values.optional_dtype, f"{_paired('bias', _TYPE)} biadt"),
    "activation": (values.activation, "activationtype activation"),
    "alpha": (values.real, "alpha"),
    "beta": (values.real, "beta"),
    "compute": (values.fpmath, "computetype computetypegemm"),
    "xf32": (values.switch, "mathmode"),
    **{f"scale{matrices}": (values.scaling, f"scale{matrices}") for matrices in ("a", "b", "c", "d", "ab")},
    "function": (values.plain_product, "function rocblasfunction operationkind"),
    "gemmkind": (values.plain_product, "gemmkind"),
    "grouped": (values.absent("A grouped GEMM"), "groupedgemm"),
    "gradient": (values.absent("A gradient epilogue"), "gradient"),
    "aux": (values.absent("An auxiliary output"), "usee"),
    "alphas": (values.absent("A vector of alphas"), "scalealphavector"),
    **{f"amax{x}": (values.absent("An absolute maximum"), f"amax{x} amaxscale{x}") for x in "abd"},
    **{f"swizzle{x}": (values.absent("A swizzled matrix"), f"swizzle{x}") for x in "ab"},
    **{f"cast{x}": (values.optional_dtype, f"computeinputtype{x}") for x in "ab"},
}
NAMES = {field: names.split() for field, (_, names) in _FIELDS.items()}


class FieldError(Error):
    def __init__(self, field: str, error: Error) -> None:
        super().__init__(str(error))
        self.field = field


def read_field(row: Mapping[str, str], name: str, read: Callable[[str], T], default: str = "") -> T:
    try:
        return read(row.get(name, default))
    except Unsupported:
        raise
    except Error as error:
        raise FieldError(name, error) from None


def simplified(name: str) -> str:
    """`M (rows)`, `# m` and `-m` are all `m`."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name.lower())


def fits(field: str, text: str) -> bool:
    """Whether it is a value of that field, supported or not."""
    try:
        read = _FIELDS[field][0]
        read(text) if read else None
    except Error as error:
        return isinstance(error, Unsupported)
    return field not in NUMBERS or text.lstrip("+-")[:1].isdigit()


def read_call(
    fields: Mapping[str, str], read_number: Callable[[str], int], *, is_blas: bool, dtypes: str = "f32"
) -> Entry:
    """In BLAS, a matrix is column-major unless it is transposed, and a bias runs along M.

    `dtypes` fills in the types that the fields leave out.
    """
    numbers, words = {}, []
    for name, text in fields.items():
        if name in NUMBERS:
            try:
                numbers[name] = read_number(text)
            except Error as error:
                raise FieldError(name, error) from None
        elif name != "name":
            words.append((name, text))
    strides: tuple[Strides, ...] = ()
    if not numbers.keys() <= _PLAIN_NUMBERS:
        strides = tuple(Strides(numbers.get(leading), numbers.get(batch)) for leading, batch in _STRIDES)
    try:
        sizes = Sizes(numbers["m"], numbers["n"], numbers["k"], numbers.get("batch", 1), strides)
    except KeyError as missing:
        raise FieldError(missing.args[0], Error("It is empty.")) from None
    label = make_label(fields.get("name", ""), numbers.get("count", 1))
    return _gemm(tuple(words), is_blas, dtypes).entry(sizes, label)


@lru_cache(maxsize=1024)
def _gemm(words: tuple[tuple[str, str], ...], is_blas: bool, default_dtypes: str) -> Gemm:
    given: dict[str, Any] = {}
    reasons = []
    for name, text in words:
        try:
            given[name] = _FIELDS[name][0](text)  # type: ignore[misc]
        except Unsupported as error:
            reasons.append(str(error))
        except Error as error:
            raise FieldError(name, error) from None
    for matrix, field in zip("abcd", ("atype", "btype", "ctype", "outtype"), strict=True):
        dtype, order = given.get(matrix, (None, None))
        given = {field: dtype, f"{matrix}layout": order} | given
    given |= {
        f"{matrix}layout": order
        for matrix, order in zip("abd", given.get("layouts", ()), strict=False)
        if given[f"{matrix}layout"] is None
    }
    if quantized := given.get("quantized"):  # aiter's a8w8 GEMMs give both operands' type here
        given = {"intype": quantized, "dtype": ("bf16",) * 3} | given
    named = _dtypes(given, values.dtypes(default_dtypes))
    a, b, d = dtypes = tuple(name.replace("tf32", "f32") for name in named)
    is_rounded = "tf32" in named or given.get("xf32")
    beta = given.get("beta", 0)
    if beta and (given["ctype"] not in (None, d, named[2]) or given.get("scalec")):
        reasons.append("A C that is scaled, or of another type than D, is not supported.")
    if given.get("casta") not in (None, a) or given.get("castb") not in (None, b):
        reasons.append("Converting the operands to another type is not supported.")
    bias = _bias(given, d, is_blas)
    has_dtypes = any(given.get(name) for name in ("dtype", "intype", "atype", "btype", "ctype", "outtype"))
    both = given.get("scaleab", "")
    return Gemm(
        dtypes=dtypes if has_dtypes or is_blas or bias not in (None, "undef") else None,
        is_column_major=_orders(given, is_blas),
        fpmath=("tf32" if is_rounded else given.get("compute")) if "f32" in (a, b) else None,
        alpha=given.get("alpha", 1),
        beta=beta,
        bias=bias,
        has_bias_along_m=is_blas,
        activation=given.get("activation", ""),
        scalings=(given.get("scalea", both), given.get("scaleb", both), given.get("scaled", "")),
        has_fnuz=any("fnuz" in text.lower() for _, text in words),
        reason=next(iter(reasons), None),
    )


def _dtypes(given: Mapping[str, Any], default: tuple[str, ...]) -> tuple[str, str, str]:
    """The dtypes of A, B and D."""
    common = given.get("dtype")
    a = given["atype"] or given.get("intype")
    # Beside an a_type, the name dtype is the output's d_type.
    d = given["outtype"] or (common and a and common[2]) or given["ctype"]
    others = common or ((a, a, a) if a else default)
    return a or others[0], given["btype"] or given.get("intype") or others[1], d or others[2]


def _orders(given: Mapping[str, Any], is_blas: bool) -> tuple[bool | None, ...]:
    """Whether each of A, B and D is column-major."""
    orders = []
    for matrix, paired in zip("ab", given.get("trans", (None, None)), strict=True):
        stored, is_transposed = given[f"{matrix}layout"], given.get(f"trans{matrix}", paired)
        if stored is None and (is_blas or is_transposed is not None):
            stored = is_blas
        orders.append(None if stored is None else stored != bool(is_transposed))
    of_output = (given["dlayout"], given["clayout"], is_blas or None)
    return (*orders, next((order for order in of_output if order is not None), None))


def _bias(given: Mapping[str, Any], output: str, is_blas: bool) -> str | None:
    """hipBLASLt names a bias's type even where there is no bias."""
    bias = given.get("bias", None if is_blas or "biastype" not in given else bool(given["biastype"]))
    if not bias:
        return None if bias is None else "undef"
    usual = "f32" if output in INTEGERS else "f16" if output in FP8 else output
    return (given.get("biastype") or (usual if bias is True else bias)).replace("tf32", "f32")
