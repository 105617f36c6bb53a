"""One problem's result in words and figures."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pandas as pd

from workbench.core.units import format_bytes, format_energy, format_time
from workbench.history.analysis.host_time import host_time_aside
from workbench.history.analysis.roofs import rate_text
from workbench.objectives.base import BUILT_IN
from workbench.objectives.stored import (
    format_value,
    gain,
    is_a_time,
    objective_of,
    title_of,
    value_of,
    value_text,
)
from workbench.panels.widgets.markup import Markup, facts, tag
from workbench.space.knobs import config_of, format_config

_NOTHING = "–"
_RESOURCES: tuple[tuple[str, str, Callable[[Any], str]], ...] = (
    ("spread", "Spread", "{:.1%}".format),
    ("energy_j", "Energy a launch", format_energy),
    ("energy_error", "Its uncertainty", "± {:.1%}".format),
    ("power_w", "Power", "{:.0f} W".format),
    ("max_error", "Largest error", "{:.2g}".format),
    ("workspace_bytes", "Workspace", format_bytes),
    ("threads", "Threads a block", str),
    ("registers", "Registers a thread", str),
    ("shared_bytes", "Shared memory", format_bytes),
    ("spill_bytes", "Spills", format_bytes),
    ("occupancy", "Occupancy", "{:.0%}".format),
    ("host_latency_us", "Host latency", format_time),
    ("host_us", "Host time of a call", format_time),
    ("core_clock_mhz", "Clock", "{} MHz".format),
    ("throttle", "Throttled by", str),
    ("timing_method", "Timing", str),
    ("compiler", "Compiler", str),
)


def headline(best: Mapping[str, Any] | None) -> Markup:
    """The winner's time, and how it compares with the vendor's library and with the untuned default.

    `best` is a row of `result.best`, or None if no config has passed.
    """
    if best is not None and not is_a_time(objective_of(best)):
        return tag("div", "wb-figures", *(figure(*each) for each in _by_value(best)))
    figures = [[_NOTHING, words, ""] for words in ("best time", "of the baseline", "the default config")]
    if best is not None:
        figures[0] = [format_time(best["time_us"]), f"best {title_of(objective_of(best))}", rate_text(best)]
        label = best["baseline_label"]
        if pd.notna(time := best["baseline_us"]):
            figures[1] = [f"{best['vs_baseline']:.0%}", f"of {label}", f"which takes {format_time(time)}"]
        elif pd.notna(label):  # it says why there is no ratio
            figures[1][2] = label
        if pd.notna(time := best["default_us"]):
            speed_up = f"{time / best['time_us']:.2f}×"
            figures[2] = [speed_up, "the default config", f"which takes {format_time(time)}"]
        figures[0][2] = ", ".join(filter(None, [figures[0][2], host_time_aside(best)]))
    return tag("div", "wb-figures", *(figure(*each) for each in figures))


def _by_value(best: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    objective, value = objective_of(best), value_of(best)
    assert value is not None
    number, _, error = value_text(best).partition(" ± ")
    asides = [error and f"± {error}", f"in {format_time(best['time_us'])}"]
    asides += [f"at {best['power_w']:.0f} W"] if pd.notna(best["power_w"]) else []
    yield number, f"least {title_of(objective)}", ", ".join(filter(None, asides))
    label = best["baseline_label"] if pd.notna(best["baseline_us"]) else "the baseline"
    for name, rival in ((label, "baseline"), ("the default config", "default")):
        other, time = best[f"{rival}_value"], best[f"{rival}_us"]
        ratio = gain(value, other) if pd.notna(other) else None
        has = f"which has {format_value(objective, other)}" if pd.notna(other) else ""
        has = has or (f"which has no value, and takes {format_time(time)}" if pd.notna(time) else "")
        yield f"{ratio:.2f}×" if ratio else _NOTHING, f"as good as {name}", has


def figure(number: str, words: str, aside: str) -> Markup:
    return tag("div", "", tag("div", "wb-number", number), f" {words} ", tag("div", "wb-aside", aside))


def config_line(trial: Mapping[str, Any]) -> Markup:
    settings = [
        tag("span", "", id.removeprefix(f"{trial['solver']}."), "=", tag("b", "", value), " ")
        for id, value in config_of(dict(trial)).items()
    ]
    return tag("div", "wb-code wb-config", tag("span", "", trial["solver"], " "), *settings)


def config_text(trial: Mapping[str, Any]) -> str:
    return format_config(config_of(dict(trial)), trial["solver"])


def resources(trial: Mapping[str, Any]) -> Markup:
    """What the row knows, of what a trial used and how it was timed."""
    known = {
        label: spell(trial[column]) for column, label, spell in _RESOURCES if trial[column] not in (None, "")
    }
    if trial["time_us"]:
        known = {"Time": format_time(trial["time_us"]), "Rate": rate_text(trial) or _NOTHING} | known
    if trial["time_us"] and objective_of(trial) not in BUILT_IN:
        known = {objective_of(trial): value_text(trial)} | known
    return facts(known)


def local_time(timestamp: pd.Timestamp) -> str:
    return f"{timestamp.to_pydatetime(warn=False).astimezone():%Y-%m-%d %H:%M}" if pd.notna(timestamp) else ""
