"""One problem's result in words and figures."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from workbench.core.units import format_rate, format_time
from workbench.history.winners import config_of
from workbench.panels.markup import Markup, tag
from workbench.solvers.baselines import baseline_name

_MOST_FAILURES = 10
_NOTHING = "–"


def headline(best: Mapping[str, Any] | None) -> Markup:
    """The winner's time, and how it compares with the vendor's library and with the untuned default.

    `best` is a row of `result.best`, or None if no config has passed.
    """
    time = versus_baseline = versus_default = tag("div", "wb-number", _NOTHING)
    captions = ["best time", "against the vendor", "against the default"]
    if best is not None:
        time = tag("div", "wb-number", format_time(best["time_us"]))
        if rate := _rate(best):
            captions[0] = f"best time, {rate}"
        if pd.notna(best["baseline_us"]):
            name = baseline_name(best["baseline"])
            versus_baseline = _number(f"{best['vs_baseline']:.0%}", f" of {name}")
            captions[1] = f"which takes {format_time(best['baseline_us'])}"
        if pd.notna(best["default_us"]):
            versus_default = _number(f"{best['default_us'] / best['time_us']:.2f}×", " the default")
            captions[2] = f"which takes {format_time(best['default_us'])}"
    figures = zip((time, versus_baseline, versus_default), captions, strict=True)
    return tag("div", "wb-figures", *(tag("div", "", n, tag("div", "wb-aside", text)) for n, text in figures))


def details(best: Mapping[str, Any] | None, trials: pd.DataFrame, notes: list[str]) -> Markup:
    parts = [] if best is None else [_config(best)]
    if len(failed := trials[trials["status"] != "ok"]):
        parts.append(_failures(failed, is_open=best is None))
    return tag("div", "wb-details", *parts, *(tag("div", "wb-aside", note) for note in notes))


def _number(number: str, words: str) -> Markup:
    return tag("div", "wb-number", number, tag("small", "", words))


def _rate(best: Mapping[str, Any]) -> str:
    seconds = best["time_us"] / 1e6
    if best["flops"] > 0 and best["operation"] != "pointwise":
        return format_rate(best["flops"] / seconds)
    if best["bytes"] > 0:
        return f"{best['bytes'] / seconds / 1e9:.4g} GB/s"
    return ""


def _config(best: Mapping[str, Any]) -> Markup:
    settings = [
        tag("span", "", id.removeprefix(f"{best['solver']}."), "=", tag("b", "", value), " ")
        for id, value in config_of(dict(best)).items()
    ]
    ties = f", tied with {best['ties']} more" if best["ties"] else ""
    return tag(
        "div",
        "",
        tag("div", "wb-heading", f"Best config{ties}"),
        tag("div", "wb-code wb-config", tag("span", "", best["solver"], " "), *settings),
    )


def _failures(failed: pd.DataFrame, is_open: bool) -> Markup:
    statuses = ", ".join(f"{count} {status}" for status, count in failed["status"].value_counts().items())
    causes = failed.fillna({"message": ""}).groupby(["solver", "status", "message"], sort=False).size()
    messages = [
        tag("div", "wb-error wb-code", f"{count}× {solver}, {status}: {message}")
        for (solver, status, message), count in causes.nlargest(_MOST_FAILURES).items()
    ]
    if len(causes) > _MOST_FAILURES:
        messages.append(tag("div", "wb-aside", "The other messages are in the panel's .frame."))
    title = tag("summary", "", f"Failed: {statuses}")
    return tag("details", "", title, *messages, **({"open": ""} if is_open else {}))
