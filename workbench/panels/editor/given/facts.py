"""All that a wb.Kernel or a wb.Function was given, in words."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.workloads.source.launches import Scratch
from workbench.workloads.source.textures import Texture
from workbench.workloads.user.libraries import is_array, library_of
from workbench.workloads.user.tunable import Tunable

_LONGEST = 160
_OPTIONS = (
    *("expect", "verify", "outputs", "rtol", "atol", "baseline", "block", "grid", "shared", "constants"),
    *("strided", "flags", "include_dirs", "pre_hook", "flops", "bytes"),
)


def argument_facts(kernel: Tunable) -> dict[str, str]:
    return {name: describe(value) for name, value in kernel.args.items()}


def option_facts(kernel: Tunable) -> dict[str, str]:
    """By the option's name, and a knob by its own."""
    facts = {f"knob {knob.id}": describe(list(knob.choices)) for knob in kernel.knobs}
    if autotuner := getattr(getattr(kernel, "function", None), "autotuner", None):
        facts["configs"] = f"those of its @triton.autotune, which lists {len(autotuner.configs)}"
    if kernel.where:
        facts["where"] = "; ".join(rule.text for rule in kernel.where)
    if len(launches := getattr(kernel, "launches", ())) > 1:
        for number, launch in enumerate(launches, 1):
            own = {name: value for name, value in vars(launch).items() if value and name != "name"}
            facts[f"launch {number}"] = f"{launch.name} {describe(own)}".strip()
    given = {name: getattr(kernel, name, None) for name in _OPTIONS}
    given["flags"] = [*(given["flags"] or ()), *getattr(kernel, "flag_rules", ())]
    given["shared"] = given["shared"] or None
    facts |= {name: text for name, value in given.items() if value is not None and (text := describe(value))}
    if kernel.expect is None and kernel.verify is None:
        facts["expect"] = "none, so each config must match the first"
    return facts


def describe(value: Any) -> str:
    if isinstance(value, np.generic):
        text = f"{value} ({'a struct' if value.dtype.names else value.dtype})"
    elif is_array(value):
        place = f" on {value.device}" if library_of(value) == "torch" else ""
        dtype = str(value.dtype).removeprefix("torch.")
        text = f"{dtype}[{', '.join(map(str, value.shape))}], {library_of(value) or 'numpy'}{place}"
    elif isinstance(value, Scratch):
        text = f"{np.dtype(value.dtype)}[{describe(value.shape)}], scratch"
    elif isinstance(value, Texture):
        text = f"a texture of {describe(value.values)}"
    elif isinstance(value, Mapping):
        text = ", ".join(f"{name}: {describe(part)}" for name, part in value.items())
    elif isinstance(value, list | tuple):
        text = ", ".join(map(describe, value[:_LONGEST]))
    elif code := getattr(value, "__code__", None):
        names = ", ".join(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
        text = f"a function of {names}" if names else "a function"
    else:
        text = " ".join(str(value).split())
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"
