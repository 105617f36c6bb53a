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
    figures = [[_NOTHING, words, ""] for words in ("best time", "of the baseline", "the default config")]
    if best is not None:
        figures[0] = [format_time(best["time_us"]), "best time", _rate(best)]
        if pd.notna(time := best["baseline_us"]):
            name = baseline_name(best["baseline"])
            figures[1] = [f"{best['vs_baseline']:.0%}", f"of {name}", f"which takes {format_time(time)}"]
        if pd.notna(time := best["default_us"]):
            speed_up = f"{time / best['time_us']:.2f}×"
            figures[2] = [speed_up, "the default config", f"which takes {format_time(time)}"]
    return tag("div", "wb-figures", *(_figure(*figure) for figure in figures))


def details(best: Mapping[str, Any] | None, trials: pd.DataFrame, notes: list[str]) -> Markup:
    parts = [] if best is None else [_config(best)]
    if len(failed := trials[trials["status"] != "ok"]):
        parts.append(_failures(failed, is_open=best is None))
    return tag("div", "wb-details", *parts, *(tag("div", "wb-aside", note) for note in notes))


def _figure(number: str, words: str, aside: str) -> Markup:
    return tag("div", "", tag("div", "wb-number", number), f" {words} ", tag("div", "wb-aside", aside))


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
