"""The options of benchdnn's matmul driver, and the product of their lists."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from workbench.core.errors import Error
from workbench.problems.operands import read_dtype, read_mask, read_tag
from workbench.problems.post_ops import read_chain

# The alternatives of each option that is not at its default.
Settings = Mapping[str, tuple[str, ...]]
# One value of each option that is not at its default.
Choice = Mapping[str, str]


def _read_dtypes(text: str) -> str:
    names = [read_dtype(name) for name in text.split(":")]
    if len(names) not in (1, 3):
        raise Error(f"Give one data type, or three as src:wei:dst, not {text!r}.")
    return ":".join(names * (3 // len(names)))


def _read_runtime_masks(text: str) -> str:
    masks = [read_mask(mask) for mask in text.split(":", 1)]
    return text if any(masks) else "0"


def _read_post_ops(text: str) -> str:
    read_chain(text)
    return text


@dataclass(frozen=True)
class Option:
    default: str
    read: Callable[[str], str] = str  # checks one item, and gives its canonical text
    # The other values that a graph honours. None means all of them.
    honoured: tuple[str, ...] | None = ()


# In the order of the product, slowest first.
OPTIONS = {
    "dt": Option("f32:f32:f32", _read_dtypes, None),
    "stag": Option("any", read_tag, None),
    "wtag": Option("any", read_tag, None),
    "dtag": Option("any", read_tag, None),
    "encoding": Option("::"),
    "grouped": Option(""),
    "strides": Option("::"),
    "runtime_dims_masks": Option("0", _read_runtime_masks),
    "attr-scales": Option(""),
    "attr-zero-points": Option(""),
    "attr-precomputed-reductions": Option(""),
    "attr-post-ops": Option("", _read_post_ops, None),
    "attr-scratchpad": Option("library", str.lower, ("user",)),
    "attr-fpmath": Option("strict", str.lower, ("strict:false",)),
    "attr-acc-mode": Option("strict", str.lower, ("f32", "relaxed", "any")),
    "attr-deterministic": Option("false", str.lower),
    "attr-dropout": Option(""),
    "attr-rounding-mode": Option(""),
    "ctx-init": Option("auto"),
    "ctx-exe": Option("auto"),
    "bia-dt": Option("undef", lambda text: "undef" if text.lower() == "undef" else read_dtype(text), None),
    "bia_mask": Option("2", lambda text: str(read_mask(text)), None),
}
OLD_SPELLINGS = {"bia_dt": "bia-dt"}

# These steer benchdnn's own run or its choice of implementation, and never change a problem.
IGNORED = (
    *("allow-enum-tags-only", "attr-same-pd-check", "buffer-prefix", "canonical", "check-ref-impl"),
    *("cold-cache", "cpu-isa-hints", "engine", "execution-mode", "fast-ref", "fix-times-per-prb"),
    *("global-impl", "global-skip-impl", "impl", "max-ms-per-prb", "mem-check", "memory-kind", "mode"),
    *("mode-modifier", "num-streams", "perf-template", "repeats-per-prb", "skip-impl", "start"),
    *("stream-kind", "summary", "verbose"),
)

_POSITIONS = {name: position for position, name in enumerate(OPTIONS)}


def with_option(settings: Settings, name: str, text: str) -> Settings:
    """A copy, because earlier descriptors keep the settings that they were read under."""
    changed = {**settings, name: _read_list(name, text)}
    if changed[name] == (OPTIONS[name].default,):
        del changed[name]
    return changed


@lru_cache(maxsize=256)
def _read_list(name: str, text: str) -> tuple[str, ...]:
    # Commas inside --grouped separate the sizes of its groups.
    items = [text] if name == "grouped" else text.split(",")
    if text and "" in items and not (name.startswith("attr-") or name in ("strides", "encoding")):
        raise Error("The list has an empty item. A list takes no spaces, and no comma at its end.")
    return tuple(OPTIONS[name].read(item) if item else OPTIONS[name].default for item in items)


def count_choices(settings: Settings) -> int:
    if "bia-dt" not in settings and "bia_mask" not in settings:
        return math.prod(map(len, settings.values()))
    others = math.prod(len(values) for name, values in settings.items() if not name.startswith("bia"))
    masks = len(settings.get("bia_mask", ())) or 1
    return others * sum(1 if dtype == "undef" else masks for dtype in settings.get("bia-dt", ("undef",)))


def choices(settings: Settings) -> Iterator[Choice]:
    names = sorted((name for name in settings if not name.startswith("bia")), key=_POSITIONS.__getitem__)
    for values in itertools.product(*(settings[name] for name in names)):
        chosen = {n: value for n, value in zip(names, values, strict=True) if value != OPTIONS[n].default}
        for dtype in settings.get("bia-dt", ("undef",)):
            if dtype == "undef":  # no bias counts once, whatever the masks
                yield chosen
                continue
            for mask in settings.get("bia_mask", ("2",)):
                yield chosen | {"bia-dt": dtype} | ({} if mask == "2" else {"bia_mask": mask})


def value_of(choice: Choice, name: str) -> str:
    return choice.get(name, OPTIONS[name].default)


def format_choice(choice: Choice) -> str:
    """With a space after each option, ready for a descriptor."""
    return "".join(f"--{name}={value} " for name, value in choice.items())
