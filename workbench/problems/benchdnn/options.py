"""The options of benchdnn's drivers and of our own, and the product of their lists."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from workbench.core.errors import Error, Unsupported, unknown
from workbench.problems.benchdnn.descriptors import descriptor_kind
from workbench.problems.benchdnn.operands import (
    DTYPES,
    computed_dtype,
    read_dtype,
    read_mask,
    read_number,
    read_tag,
)
from workbench.problems.benchdnn.post_ops import read_chain
from workbench.problems.benchdnn.scales import read_scales

# The alternatives of each option that is not at its default.
Settings = Mapping[str, tuple[str, ...]]
# One value of each option that is not at its default.
Choice = Mapping[str, str]

_DIRECTIONS = ("FWD_B", "FWD_D", "FWD_I", "BWD_D", "BWD_W", "BWD_WB", "BWD_DW")
_ALGORITHMS = ("direct", "auto", "wino")
_FLAGS = "GCHRA"


def _read_dtypes(text: str) -> str:
    names = [read_dtype(name) for name in text.split(":")]
    if len(names) not in (1, 3):
        raise Error(f"Give one data type, or three as src:wei:dst, not {text!r}.")
    return ":".join(names * (3 // len(names)))


def _read_runtime_masks(text: str) -> str:
    masks = [read_mask(mask) for mask in text.split(":", 1)]
    return text if any(masks) else "0"


def _checked_by(read: Callable[[str], object]) -> Callable[[str], str]:
    def check(text: str) -> str:
        read(text)
        return text

    return check


def _one_of(what: str, known: tuple[str, ...]) -> Callable[[str], str]:
    by_spelling = {name.lower(): name for name in known}

    def read(text: str) -> str:
        if found := by_spelling.get(text.lower().removeprefix("convolution_")):
            return found
        raise unknown(what, text, known)

    return read


def _read_flags(text: str) -> str:
    if not set(text) <= set(_FLAGS):
        raise Error(f"The flags are letters from {_FLAGS}, not {text!r}.")
    return "".join(flag for flag in _FLAGS if flag in text)


def _read_batch_size(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise Error(f"A batch size is a whole number, not {text!r}.")
    return str(int(text))


def _read_bool(text: str) -> str:
    return {"0": "false", "1": "true"}.get(text, text.lower())


def _read_switch(text: str) -> str:
    return _one_of("flag", ("false", "true"))(_read_bool(text))


def _read_causal(text: str) -> str:
    return _one_of("alignment", ("false", "top_left", "bottom_right"))(
        _read_bool(text).replace("true", "top_left")
    )


def _read_window(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,18}|(-1|[0-9]{1,18}):(-1|[0-9]{1,18})", text):
        raise Error(f"A window is a count of keys, or LEFT:RIGHT with -1 for no limit, not {text!r}.")
    return ":".join(str(int(side)) for side in text.split(":")).replace("-1:-1", "0")


def _read_axes(text: str) -> str:
    if not re.fullmatch(r"-?[0-9]{1,2}(:-?[0-9]{1,2})*", text):
        raise Error(f"Axes are whole numbers with colons between them, such as -1 or 1:2, not {text!r}.")
    return ":".join(str(int(axis)) for axis in text.split(":"))


def _read_bias(text: str) -> str:
    """By default it varies along the queries and the keys."""
    dtype, _, mask = text.lower().partition(":")
    if dtype == "undef":
        return dtype
    return f"{read_dtype(dtype.replace('bool', 'u8'))}:{read_mask(mask or '12')}"


@dataclass(frozen=True)
class Option:
    default: str
    read: Callable[[str], str] = str  # checks one item, and gives its canonical text
    # The other values that a graph honours. None means all of them.
    honoured: tuple[str, ...] | None = ()


_ATTRIBUTES = {
    "attr-oscale": Option(""),
    "attr-scales": Option("", _checked_by(read_scales), None),
    "attr-zero-points": Option(""),
    "attr-precomputed-reductions": Option(""),
    "attr-post-ops": Option("", _checked_by(read_chain), None),
    "attr-scratchpad": Option("library", str.lower, ("user",)),
    "attr-fpmath": Option("strict", str.lower, ("strict:false",)),
    "attr-acc-mode": Option("strict", str.lower, ("f32", "relaxed", "any")),
    "attr-deterministic": Option("false", _read_bool),
    "attr-dropout": Option(""),
    "attr-rounding-mode": Option(""),
    "ctx-init": Option("auto"),
    "ctx-exe": Option("auto"),
}
_ATTENTION = {
    "causal": Option("false", _read_causal, None),
    "window": Option("0", _read_window, None),
    "scale": Option("", lambda text: repr(read_number("A scale", text)), None),
    "bias": Option("undef", _read_bias, None),
    "kv-lengths": Option("false", _read_switch, None),
}
_ROWS = {
    "axes": Option("-1", _read_axes, None),
    "eps": Option("", lambda text: repr(read_number("eps", text)), None),
    "residual": Option("false", _read_switch, None),
}
_GATES = ("silu", "gelu_erf", "gelu_tanh", "relu", "sigmoid")
OPTIONS = {
    "dir": Option("", _one_of("direction", _DIRECTIONS), None),
    "dt": Option("f32:f32:f32", _read_dtypes, None),
    "bia-dt": Option("undef", lambda text: "undef" if text.lower() == "undef" else read_dtype(text), None),
    "bia_mask": Option("2", lambda text: str(read_mask(text)), None),
    "stag": Option("any", read_tag, None),
    "wtag": Option("any", read_tag, None),
    "dtag": Option("any", read_tag, None),
    "tag": Option("abx", read_tag, None),
    "encoding": Option("::"),
    "grouped": Option(""),
    "strides": Option("::", lambda text: text if text.strip(":") else "::"),
    "runtime_dims_masks": Option("0", _read_runtime_masks),
    "alg": Option("direct", _one_of("algorithm", _ALGORITHMS), ("auto",)),
    "flags": Option("", _read_flags, None),
    "mb": Option("0", _read_batch_size, None),
    "inplace": Option("false", _read_bool),
    "gate": Option("silu", _one_of("gate", _GATES), None),
    "interleaved": Option("false", _read_switch, None),
    **_ATTRIBUTES,
    **_ATTENTION,
    **_ROWS,
}
OLD_SPELLINGS = {"bia_dt": "bia-dt", "cfg": "dt"}

# Each driver's options in the order of its product, slowest first.
ORDERS = {
    "matmul": (
        *("dt", "stag", "wtag", "dtag", "encoding", "grouped", "strides", "runtime_dims_masks"),
        *(*_ATTRIBUTES, "bia-dt", "bia_mask"),
    ),
    "conv": ("dir", "dt", "bia-dt", "stag", "wtag", "dtag", "strides", "alg", *_ATTRIBUTES, "mb"),
    "bnorm": ("dir", "dt", "tag", "strides", "flags", "mb", *_ATTRIBUTES, "inplace"),
    "attention": ("dt", "stag", "wtag", "dtag", *_ATTENTION, "mb"),
    "rows": ("dt", "tag", "flags", *_ROWS, "attr-post-ops"),
    "gated": ("dt", "stag", "wtag", "dtag", "bia-dt", "gate"),
    "rotary": ("dt", "tag", "interleaved"),
}
# benchdnn itself has none of these.
OWN_DRIVERS = ("attention", "rows", "gated", "rotary")
DEFAULT_DIRECTIONS = {"conv": "FWD_B", "bnorm": "FWD_D"}

# These steer benchdnn's own run or its choice of implementation, and never change a problem.
IGNORED = frozenset(
    {
        *("allow-enum-tags-only", "attr-same-pd-check", "buffer-prefix", "canonical", "check-ref-impl"),
        *("cold-cache", "cpu-isa-hints", "engine", "execution-mode", "fast-ref", "fix-times-per-prb"),
        *("global-impl", "global-skip-impl", "impl", "max-ms-per-prb", "mem-check", "memory-kind", "mode"),
        *("mode-modifier", "num-streams", "perf-template", "repeats-per-prb", "skip-impl", "start"),
        *("stream-kind", "summary", "verbose", "check-alg", "debug-check-ws", "allow-unimpl", "fast-ref-gpu"),
    }
)

_DEFAULTS = {name: (option.default,) for name, option in OPTIONS.items()}
_POSITIONS = {driver: {name: at for at, name in enumerate(order)} for driver, order in ORDERS.items()}
_OLD_TYPES = re.compile("({0})({0})({0})".format("|".join(DTYPES)))


def overridden(settings: Settings, changes: Settings) -> Settings:
    """A copy, because earlier descriptors keep the settings that they were read under."""
    changed = {**settings, **changes}
    for name, values in changes.items():
        if values == _DEFAULTS[name]:
            del changed[name]
    return changed


def read_list(name: str, text: str) -> tuple[str, ...]:
    if name == "dt":  # the old --cfg ran three types together
        text = _OLD_TYPES.sub(r"\1:\2:\3", text)
    # In older files, commas inside --grouped separate the sizes of its groups.
    items = re.split(r",(?=[0-9]+:[0-9]+:)", text) if name == "grouped" else text.split(",")
    if text and "" in items and not (name.startswith("attr-") or name in ("strides", "encoding", "flags")):
        raise Error("The list has an empty item. A list takes no spaces, and no comma at its end.")
    return tuple(OPTIONS[name].read(item) if item else OPTIONS[name].default for item in items)


def count_choices(settings: Settings, driver: str) -> int:
    if not settings.keys() <= _POSITIONS[driver].keys():
        stranger = next(name for name in settings if name not in _POSITIONS[driver])
        raise Error(f"This is {descriptor_kind(driver)}, and --{stranger} is not an option of that driver.")
    if "bia_mask" not in settings:
        return math.prod(map(len, settings.values()))
    others = math.prod(len(values) for name, values in settings.items() if not name.startswith("bia"))
    masks = len(settings["bia_mask"])
    return others * sum(1 if dtype == "undef" else masks for dtype in settings.get("bia-dt", ("undef",)))


def choices(settings: Settings, driver: str) -> Iterator[Choice]:
    names = sorted((name for name in settings if name != "bia_mask"), key=_POSITIONS[driver].__getitem__)
    defaults = [DEFAULT_DIRECTIONS[driver] if name == "dir" else OPTIONS[name].default for name in names]
    for values in itertools.product(*(settings[name] for name in names)):
        chosen = {
            n: value for n, value, default in zip(names, values, defaults, strict=True) if value != default
        }
        if "bia-dt" not in chosen:  # without a bias, the masks give only one problem
            yield chosen
            continue
        for mask in settings.get("bia_mask", ("2",)):
            yield chosen if mask == "2" else chosen | {"bia_mask": mask}


def value_of(choice: Choice, name: str) -> str:
    return choice.get(name, OPTIONS[name].default)


def check_honoured(choice: Choice, also: tuple[str, ...] = ()) -> tuple[str, ...]:
    """Refuses what a graph cannot express, and gives the dtypes of src, wei and dst.

    `also` names the options that this driver alone takes up.
    """
    dtypes = tuple(map(computed_dtype, value_of(choice, "dt").split(":")))
    for name, value in choice.items():
        if (honoured := OPTIONS[name].honoured) is not None and value not in honoured and name not in also:
            raise Unsupported(f"The option --{name}={value} is not supported.")
    return dtypes


def check_absent(choice: Choice, names: tuple[str, ...], where: str) -> None:
    for name in names:
        if name in choice:
            raise Unsupported(f"The option --{name}={choice[name]} is not supported {where}.")


def format_choice(choice: Choice, driver: str) -> str:
    """With a space after each option, ready for a descriptor, which takes `mb` itself."""
    if (
        driver in ("bnorm", *OWN_DRIVERS)
        and len(dtypes := set(choice.get("dt", "").split(":"))) == 1
        and "dt" in choice
    ):
        choice = {**choice, "dt": dtypes.pop()}
    return "".join([f"--{name}={value} " for name, value in choice.items() if name != "mb"])
