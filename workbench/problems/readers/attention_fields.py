"""An attention from the columns of someone's table."""

from collections.abc import Callable, Mapping, Sequence

from workbench.core.errors import Error, Unsupported
from workbench.problems.benchdnn.attention import KEYS, read_attention
from workbench.problems.benchdnn.descriptors import make_label
from workbench.problems.benchdnn.drivers import Entry
from workbench.problems.benchdnn.options import read_list
from workbench.problems.readers import fields, values
from workbench.problems.readers.fields import read_field

_SEQUENCE = "seqlen seq sequence sequencelength seqlength tokens nctx"
# In the order of a descriptor's keys.
_SIZES = {
    "batch": "batch batchsize b mb",
    "heads": "heads numheads nheads qheads numqheads queryheads nheadsq hq numattentionheads h",
    "kv_heads": "kvheads numkvheads nkvheads nheadskv nheadsk hkv numkeyvalueheads",
    "queries": f"queries qlen seqlenq qseqlen querylength sq lq {_SEQUENCE}",
    "keys": "keys kvlen klen seqlenk seqlenkv kvseqlen keylength sk skv lk",
    "head_dim": "headdim headsize headdimqk hdim dhead dqk d",
    "value_dim": "valuedim headdimv vheaddim dv",
}
NUMBERS = frozenset({*_SIZES, "count"})
REQUIRED = ("heads", "queries", "head_dim")
_NAMES = {
    **{field: names.split() for field, names in _SIZES.items()},
    **{field: fields.NAMES[field] for field in ("name", "count")},
    "dtype": ["dtype", "datatype", "dt", "precision"],
    "causal": ["causal", "iscausal"],
    "window": ["window", "windowsize", "slidingwindow"],
    "scale": ["scale", "softmaxscale", "smscale"],
    "layout": ["layout", "qkvlayout", "qkvformat"],
}
_NO_WINDOW = ("none", "-", "0", "-1")


def attention_columns(headings: Sequence[str]) -> dict[str, int]:
    """Each field's column. Empty if these are not the headings of attentions."""
    found = {field: [name for name in names if name in headings] for field, names in _NAMES.items()}
    columns = {field: headings.index(names[0]) for field, names in found.items() if names}
    return columns if columns.keys() >= set(REQUIRED) else {}


def read_attention_row(
    row: Mapping[str, str], read_number: Callable[[str], int], dtypes: str = "f32"
) -> Entry:
    """A row without a dtype takes the options before its table, so `dtypes` is not needed."""
    given = ((key, field) for key, field in zip(KEYS, _SIZES, strict=True) if field in (*row, *REQUIRED))
    attention = read_attention("".join(f"{key}{read_field(row, field, read_number)}" for key, field in given))
    label = make_label(row.get("name", ""), read_field(row, "count", read_number, "1"))
    readers: dict[str, Callable[[str], Mapping[str, str]]] = {
        "dtype": lambda text: {"dt": ":".join(values.dtypes(text))},
        "causal": lambda text: {"causal": values.causal(text)},
        "window": lambda text: {"window": "" if text.lower() in _NO_WINDOW else _window(text, read_number)},
        "scale": lambda text: {"scale": repr(values.real(text))},
        "layout": lambda text: dict.fromkeys(("stag", "wtag", "dtag"), values.attention_tag(text)),
    }
    try:
        options = [read_field(row, field, read) for field, read in readers.items() if field in row]
        settings = {name: read_list(name, text) for each in options for name, text in each.items()}
    except Unsupported as error:
        return Entry(attention._replace(label=label), {}, str(error))
    return Entry(attention._replace(label=label), settings)


def _window(text: str, read_number: Callable[[str], int]) -> str:
    """A count of keys, or both sides as `(left, right)` or `left:right`."""
    if text[0] not in "([" and ":" not in text:
        return str(read_number(text))
    sides = text.strip("()[]").replace(":", " ").replace(",", " ").split()
    if len(sides) != 2:
        raise Error("It must be a count of keys, or (left, right).")
    return read_list("window", ":".join(sides))[0]
