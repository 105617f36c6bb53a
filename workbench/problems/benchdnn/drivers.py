"""Works out which of benchdnn's drivers a descriptor is for, since a batch file does not say."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

from workbench.core.errors import Error, Unsupported
from workbench.problems.benchdnn import gated, rotary
from workbench.problems.benchdnn.attention import Attention, is_attention, read_attention
from workbench.problems.benchdnn.bnorm import Bnorm, read_bnorm
from workbench.problems.benchdnn.conv import Conv, read_conv
from workbench.problems.benchdnn.descriptors import descriptor_kind
from workbench.problems.benchdnn.matmul import Matmul, read_matmul
from workbench.problems.benchdnn.options import ORDERS, Settings
from workbench.problems.benchdnn.rows import Rows, is_rows, read_rows

Descriptor = Matmul | Conv | Bnorm | Attention | Rows | gated.Gated | rotary.Rotary

OTHER_DRIVERS = frozenset(
    {
        *("binary", "brgemm", "concat", "deconv", "eltwise", "gnorm", "graph", "ip", "lnorm", "lrn", "pool"),
        *("prelu", "reduction", "reorder", "resampling", "rnn", "shuffle", "softmax", "sum"),
    }
)

# Their descriptors have keys too, and some would pass for a conv's or a bnorm's.
_LOOKALIKES = ("deconv", "gnorm", "ip", "lrn", "pool", "resampling")
_KEYED = re.compile(r"(?:g|mb|ic|oc|eps|[iokspd][dhw])-?[0-9]")
_CONV_KEY = re.compile(r"[^n]*?(?<![a-z])(?:g|oc|[okspd][dhw])[0-9]")


class Entry(NamedTuple):
    """A problem of another format, in benchdnn's terms."""

    descriptor: Descriptor
    settings: Settings
    reason: str | None = None  # what it asks for that those terms leave out
    notes: tuple[str, ...] = ()  # how it differs from the call, with `{}` for its sizes

    @property
    def identity(self) -> Hashable:
        return self.descriptor, tuple(self.settings.items()), self.reason


def is_descriptor(text: str) -> bool:
    """Whether a word is meant as a descriptor, so that it is not taken for a file's name or a title."""
    is_keyed = _KEYED.match(text) and re.match(r"[^n]*ic[0-9]", text)
    has_heads = is_attention(text) and re.match(r"[^n]*d[0-9]", text)
    is_matmul = re.match(r"[0-9]+[x×][0-9x×]*(:|$)", text, re.IGNORECASE)
    return bool(
        is_keyed or has_heads or is_matmul or is_rows(text) or text.startswith((gated.PREFIX, rotary.PREFIX))
    )


def driver_of_file(path: Path) -> str | None:
    """oneDNN's files lie in a folder named after their driver, and its suites have the driver's name."""
    suite = re.match(r"(?:test|harness|perf)_([a-z]+)", path.name)
    names = (suite and suite[1], path.absolute().parent.name)
    return next((name for name in names if name in _LOOKALIKES), None)


def read_descriptor(text: str, settings: Settings, named: str | None, likely: str | None) -> Descriptor:
    """`named` is the driver that an option selected, and `likely` the one that the file's place suggests."""
    if is_attention(text):
        descriptor: Descriptor = read_attention(text)
    elif is_rows(text):
        descriptor = read_rows(text)
    elif text.startswith(gated.PREFIX):
        descriptor = gated.read_gated(text)
    elif text.startswith(rotary.PREFIX):
        descriptor = rotary.read_rotary(text)
    elif text[0].isdigit() or not _KEYED.match(text):
        descriptor = read_matmul(text, is_grouped="grouped" in settings)
    elif likely and not named:
        raise Unsupported(
            f"By its name or folder this file is for the {likely} driver, and only {', '.join(ORDERS)} "
            "problems can be read. If it is not, start it with --conv or --bnorm."
        )
    else:
        is_conv = named == "conv" or (named != "bnorm" and _CONV_KEY.match(text))
        descriptor = read_conv(text) if is_conv else read_bnorm(text)
    if named and descriptor.driver != named:
        raise Error(f"This is {descriptor_kind(descriptor.driver)}, and the driver is --{named}.")
    return descriptor
