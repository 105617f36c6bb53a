"""A convolution from named fields: the columns of someone's table, or what the CUTLASS profiler prints."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from workbench.core.errors import Error, Unsupported
from workbench.problems.benchdnn.conv import Axis, Conv, derive_axis
from workbench.problems.benchdnn.descriptors import make_label
from workbench.problems.benchdnn.drivers import Entry
from workbench.problems.benchdnn.options import read_list
from workbench.problems.readers import fields, values
from workbench.problems.readers.fields import FieldError, read_field

T = TypeVar("T")

# Each axis's name in words, and CUTLASS's letters for its output and its filter.
_AXES = {"d": ("depth", "z", "t"), "h": ("height", "p", "r"), "w": ("width", "q", "s")}
_TENSORS = ("activation", "filter", "output")


def _axis_names(x: str, word: str, kernel: str) -> dict[str, str]:
    """A column such as `stride` serves every axis that has none of its own."""
    along = {"h": "vertical", "w": "horizontal"}.get(x, word)
    return {
        x: f"{x} i{x} {x}i in{x} {x}in input{x} {word} in{word} input{word}",
        f"out{x}": f"o{x} {x}o out{x} {x}out output{x} out{word} output{word}",
        kernel: f"{kernel} k{x} k{kernel} f{x} kernel{x} filter{x} kernel{word} filter{word} "
        "kernelsize filtersize kernel",
        f"stride{x}": f"stride{x} s{x} {x}stride {along}stride stride",
        f"pad{x}": f"pad{x} p{x} padding{x} pad padding",
        f"dilation{x}": f"dilation{x} dil{x} dilation",
    }


_NUMBERS = {
    "n": "n mb batch batchsize b",
    "c": "c ic ci cin inchannels inputchannels channels",
    "k": "oc co cout outchannels outputchannels filters numfilters k",
    "g": "g groups group groupcount",
    **{
        field: names
        for x, (word, _, kernel) in _AXES.items()
        for field, names in _axis_names(x, word, kernel).items()
    },
}
NUMBERS = frozenset(_NUMBERS)
# Elsewhere P and Q may be paddings, and an activation a function.
CUTLASS_NAMES = {
    **{name: [name] for name in (*NUMBERS, *_TENSORS, "convmode", "alpha", "beta")},
    **{f"out{x}": [letter] for x, (_, letter, _) in _AXES.items()},
    "direction": ["convkind"],
}
_NAMES = {
    **{field: names.split() for field, names in _NUMBERS.items()},
    **{field: fields.NAMES[field] for field in ("name", "count", "intype", "outtype", "bias")},
    "dtype": ["dtype", "datatype", "dt", "precision"],
    "layout": ["layout", "dataformat", "memoryformat"],
    "direction": ["direction", "dir"],
}


def conv_columns(headings: Sequence[str]) -> dict[str, int]:
    """Each field's column. Empty if these are not the headings of convolutions."""
    usable = {*headings} if "r" in headings else {*headings} - {"s"}  # without an R, an S may be a stride
    columns = {}
    for field, names in (CUTLASS_NAMES if "convkind" in usable else _NAMES).items():
        if found := [name for name in names if name in usable]:
            columns[field] = headings.index(found[0])
    if "d" not in columns:
        columns = {field: at for field, at in columns.items() if field not in _axis_names("d", "depth", "t")}
    return columns if columns.keys() >= {*"nckhwrs"} else {}


def read_convolution(row: Mapping[str, str], read_number: Callable[[str], int], dtypes: str = "f32") -> Entry:
    """`dtypes` fills in the types that the row leaves out."""

    def number(name: str, default: str = "") -> int:
        return read_field(row, name, read_number, default)

    def axis(x: str, kernel: str) -> Axis:
        output, dilation = number(f"out{x}", "0"), number(f"dilation{x}", "1")
        if not dilation:
            raise FieldError(f"dilation{x}", Error("It must be 1 or more, where 1 is dense."))
        pad = number(f"pad{x}") if f"pad{x}" in row else None
        return derive_axis(number(x), output, number(kernel), number(f"stride{x}", "1"), pad, dilation - 1)

    axes = tuple(axis(x, kernel) for x, (*_, kernel) in _AXES.items() if x != "d" or "d" in row)
    groups, label = number("g", "1"), make_label(row.get("name", ""), number("count", "1"))
    conv = Conv(groups if groups > 1 else None, number("n"), number("c"), number("k"), axes, label)
    try:
        options = _options(row, groups, values.dtypes(dtypes))
        return Entry(conv, {name: read_list(name, text) for name, text in options.items() if text})
    except Unsupported as error:
        return Entry(conv, {}, str(error))


def _options(row: Mapping[str, str], groups: int, default: tuple[str, ...]) -> dict[str, str | None]:
    def given(name: str, read: Callable[[str], T]) -> T | None:
        return read_field(row, name, read) if name in row else None

    if row.get("convmode", "cross") != "cross":
        raise Unsupported("A convolution that flips its filter is not supported.")
    # CUTLASS writes each tensor as `f16:nhwc`.
    named = [given(tensor, lambda text: values.dtype(text.partition(":")[0])) for tensor in _TENSORS]
    tags = [
        given(tensor, lambda text: values.image_tag(text.partition(":")[2] or "nhwc")) for tensor in _TENSORS
    ]
    stag, wtag, dtag = (tag or given("layout", values.image_tag) for tag in tags)
    common, inputs = given("dtype", values.dtypes), given("intype", values.dtype)
    src, wei, dst = named[0] or inputs, named[1] or inputs, named[2] or given("outtype", values.dtype)
    others = common or ((src,) * 3 if src else default)
    dtypes = ":".join(dtype or other for dtype, other in zip((src, wei, dst), others, strict=True))
    bias = given("bias", values.bias)
    alpha, beta = read_field(row, "alpha", values.real, "1"), read_field(row, "beta", values.real, "0")
    return {
        "dir": given("direction", values.direction),
        "dt": dtypes.replace("tf32", "f32") if common or src or wei or dst else None,
        **{"stag": stag, "wtag": "abxc" if groups > 1 and wtag == "axb" else wtag, "dtag": dtag},
        "bia-dt": (dtypes.rpartition(":")[2] if bias is True else bias or "").replace("tf32", "f32"),
        "attr-scales": f"src:common:{alpha:f}" if alpha != 1 else None,
        "attr-post-ops": f"sum:{beta:f}" if beta else None,
        "attr-fpmath": "tf32" if "tf32" in dtypes else None,
    }
