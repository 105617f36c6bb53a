"""A PyTorch model's times: of each part, and of the whole."""

from typing import Any

import plotly.graph_objects as go

from workbench.core.errors import Error
from workbench.core.units import format_time
from workbench.history.text import counted
from workbench.models.record import NAMES, ModelRecord, PartRecord
from workbench.plots import style

_MOST_PARTS = 16
_NAME_LETTERS = 40
_NOT_A_SUM = "Each part is timed alone, from a cold cache, so the parts need not add up to the whole model."


def model_parts(model: Any) -> go.Figure:
    """Each part's time in one call of the model, PyTorch's beside ours. Of many, the costliest.

    It takes a `wb.TunedModel`, or a record from `wb.profile_model` or `wb.model_records`.
    """
    record = _record_of(model)
    timed = sorted((each for each in record.parts if each.pytorch_us), key=_in_model_us, reverse=True)
    if not timed:
        raise Error("No part of this model has a time.")
    parts = timed[:_MOST_PARTS]
    unit, size = style.time_unit(_in_model_us(parts[0]))
    has_ours = any(each.workbench_us for each in parts)

    def bars(name: str, times: list[float | None], shift: float, marker: dict[str, Any]) -> dict[str, Any]:
        drawn = [(line, parts[line], us) for line, us in enumerate(times) if us]
        return {
            "type": "bar",
            "orientation": "h",
            "name": name,
            "x": [part.calls * us / size for _, part, us in drawn],
            "y": [line + shift * has_ours for line, _, _ in drawn],
            "width": 0.38 if has_ours else 0.6,
            "marker": marker,
            "hovertext": [_hover(name, part, us) for _, part, us in drawn],
            "hoverinfo": "text",
        }

    used = [each.workbench_us if each.runs_on == "workbench" else None for each in parts]
    unused = [None if each.runs_on == "workbench" else each.workbench_us for each in parts]
    hatched = {"color": style.series_marker(1)["color"], "pattern": {"shape": "/"}}
    traces = [bars("PyTorch", [each.pytorch_us for each in parts], -0.2, {"color": style.NEUTRAL})]
    if record.timings:
        traces.append(bars("Ours, used", used, 0.2, {"color": style.BEST}))
        traces.append(bars("Ours, not used", unused, 0.2, hatched))
    else:  # nothing is decided yet
        so_far = [each.workbench_us for each in parts]
        traces.append(bars("Ours so far", so_far, 0.2, {"color": style.series_marker(0)["color"]}))
    notes = style.footnotes(
        [f"The {len(parts)} costliest of {len(timed)} distinct parts."] * (parts != timed) + [_NOT_A_SUM]
    )
    return style.figure(
        [trace for trace in traces if trace["x"]],
        barmode="overlay",
        showlegend=True,
        height=44 + notes["margin"]["b"] + max(len(parts), 3) * (28 if has_ours else 22),
        xaxis={"title": {"text": f"Time of all its calls ({unit})"}},
        yaxis=_lines([_name(each) for each in parts]),
        **notes,
    )


def model_times(model: Any) -> go.Figure:
    """One call of the whole model: the original, `torch.compile` alone, and tuned. The green one is used."""
    record = _record_of(model)
    if not (times := record.times_us):
        raise Error("This model has not been timed as a whole.")
    unit, size = style.time_unit(max(times.values()))
    method = "in a CUDA graph" if record.is_timed_in_graphs else "as called"
    uncaptured = [
        each.contender for each in record.timings if record.is_timed_in_graphs and not each.graph_us
    ]
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [us / size for us in times.values()],
        "y": list(range(len(times))),
        "text": [
            format_time(us) + " as called" * (name in uncaptured) + ", used" * (name == record.chosen)
            for name, us in times.items()
        ],
        "marker": {"color": [style.BEST if name == record.chosen else style.NEUTRAL for name in times]},
        "width": 0.6,
        "hoverinfo": "skip",
    }
    return style.figure(
        [bars],
        height=190,
        xaxis={"title": {"text": f"One call of the whole model, {method} ({unit})"}},
        yaxis=_lines([NAMES[name] for name in times]),
    )


def _record_of(model: Any) -> ModelRecord:
    if not isinstance(record := getattr(model, "record", model), ModelRecord):
        raise Error(f"Expected a wb.TunedModel or a model's record, not {type(model).__name__}.")
    return record


def _in_model_us(part: PartRecord) -> float:
    return part.calls * (part.pytorch_us or 0)


def _name(part: PartRecord) -> str:
    return " ".join([*part.layers[:1], f"({part.operation})", *[f"× {part.calls}"] * (part.calls != 1)])


def _hover(side: str, part: PartRecord, us: float) -> str:
    lines = [", ".join(part.layers), part.problem or part.operation]
    head = f"<b>{side}: {counted(part.calls, 'call')} of {format_time(us)}</b>"
    return "<br>".join([head, *(style.wrapped(line, 3) for line in lines)])


def _lines(names: list[str]) -> dict[str, Any]:
    return {
        "range": [len(names) - 0.5, -0.5],
        "tickvals": list(range(len(names))),
        "ticktext": [style.shortened(name, _NAME_LETTERS) for name in names],
        "showgrid": False,
        "fixedrange": True,
    }
