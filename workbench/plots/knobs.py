"""Plots of how a solver's knobs affect its time, or its value under another objective."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.core.errors import Error, unknown
from workbench.core.randomness import random_state_kept
from workbench.core.units import ceil_div
from workbench.plots import style
from workbench.plots.trials import best_first, contenders, objective_in, rows_of, thinned
from workbench.plots.values import ValueAxis
from workbench.space.knobs import config_of

_FEWEST_TO_FIT = 8
_MOST_FITTED = 2000
_MOST_LINES = 1000
_MOST_LABELLED_CELLS = 150
_MOST_TICKS = 16
_MOST_LABELLED_COLUMNS = 10
_LINE_PIXELS = 18
_VALUE_LETTERS, _KNOB_LETTERS = 12, 24
# The room for the names of the parallel axes, side by side, in a panel that is 900 pixels wide.
_LETTERS_ACROSS = 84


@dataclass(frozen=True)
class KnobTable:
    """One solver's passing trials of one problem, with a column for each knob that varies among them."""

    solver: str
    values: pd.Series
    axis: ValueAxis
    knobs: pd.DataFrame  # by short name; each is an ordered categorical
    has_winner: bool = True  # whether its best trial is the problem's winner, and not another solver's

    @staticmethod
    def of(
        frame: pd.DataFrame, problem: str | None = None, solver: str | None = None, objective: Any = None
    ) -> "KnobTable":
        """The solver is the winner's unless another is named."""
        timed = contenders(rows_of(frame, problem, (), objective))
        if timed.empty:
            raise Error("No config passed, so there are no times to compare.")
        leader = best_first(timed[timed["value"] == timed["value"].min()])["solver"].iloc[0]
        solver = solver or leader
        if solver not in (known := list(timed["solver"].unique())):
            raise unknown("solver", solver, known)
        timed = timed[timed["solver"] == solver]
        codes, texts = pd.factorize(timed["config"].fillna("{}"))
        knobs = {
            name.removeprefix(f"{solver}."): levels.take(codes)
            for name, column in pd.DataFrame(_parsed(texts.tolist()), dtype=object).items()
            if len((levels := _levels(column)).categories) > 1
        }
        values = timed["value"].reset_index(drop=True)
        axis = ValueAxis.of(objective_in(timed), values)
        return KnobTable(solver, values, axis, pd.DataFrame(knobs, index=values.index), solver == leader)

    @cached_property
    def shares(self) -> pd.Series:
        """Each knob's share of the variation in value that a random forest explains, largest first."""
        self._require_a_swept_knob()
        if len(self.values) < _FEWEST_TO_FIT:
            raise Error(f"Ranking knobs takes {_FEWEST_TO_FIT} passing trials; there are {len(self.values)}.")
        with random_state_kept():  # importing it draws a number
            from sklearn.ensemble import RandomForestRegressor

        rows = np.random.default_rng(0).permutation(len(self.values))[:_MOST_FITTED]
        forest = RandomForestRegressor(30, min_samples_leaf=2, max_depth=10, random_state=0)
        forest.fit(self._codes.to_numpy()[rows], self.axis.spread(self.values.to_numpy()[rows]))
        return pd.Series(forest.feature_importances_, self.knobs.columns).sort_values(ascending=False)

    def leading_knobs(self) -> list[str]:
        """The knobs, with the most important first if there are enough trials to tell."""
        can_rank = len(self.values) >= _FEWEST_TO_FIT and len(self.knobs.columns)
        return list(self.shares.index if can_rank else self.knobs.columns)

    def importance(self) -> go.Figure:
        shares = self.shares[::-1] * 100
        bars = {
            "type": "bar",
            "orientation": "h",
            "x": shares.tolist(),
            "y": [style.shortened(name, _KNOB_LETTERS) for name in shares.index],
        }
        looks = {"marker": {"color": style.series_marker(0)["color"]}, "textposition": "outside"}
        return style.figure(
            [bars | looks | {"texttemplate": "%{x:.0f}%", "hoverinfo": "skip", "cliponaxis": False}],
            xaxis={"title": {"text": "Variation explained (%)"}, "range": [0, shares.max() * 1.2]},
            yaxis={"title": {"text": "Knob"}, "type": "category"},
            height=max(300, 60 + _LINE_PIXELS * len(shares)),
            margin={"t": 8},
        )

    def heat_map(self, x: str | None = None, y: str | None = None) -> go.Figure:
        self._require_a_swept_knob()
        x, y = (name and self._short(name) for name in (x, y))
        others = iter([] if x and y else [name for name in self.leading_knobs() if name not in (x, y)])
        x, y = x or next(others, y), y or next(others, None)
        across = self.knobs[x].cat
        down = self.knobs[y].cat if y and y != x else pd.Series([""] * len(self.knobs), dtype="category").cat
        best = np.full((len(down.categories), len(across.categories)), np.nan)
        np.fmin.at(best, (down.codes.to_numpy(), across.codes.to_numpy()), self.values.to_numpy())
        unit, size = self.axis.unit, self.axis.size
        is_labelled = best.size <= _MOST_LABELLED_CELLS and best.shape[1] <= _MOST_LABELLED_COLUMNS
        rows = [
            f"<br>{style.plain(y)}={style.plain(value)}" * (y not in (None, x)) for value in down.categories
        ]
        cells = {
            "type": "heatmap",
            "z": [
                [None if np.isnan(z) else z for z in row] for row in self.axis.spread(best / size).tolist()
            ],
            "text": [["" if np.isnan(time) else _brief(time / size) for time in row] for row in best],
            "texttemplate": "%{text}" if is_labelled else None,
            "customdata": [
                [[f"{style.plain(x)}={style.plain(value)}{row}"] for value in across.categories]
                for row in rows
            ],
            "hovertemplate": f"<b>%{{text}} {unit}</b><br>%{{customdata[0]}}<extra></extra>",
            "hoverongaps": False,
            "xgap": 2,
            "ygap": 2,
            **_colours(self.axis, best / size),
        }
        row, column = np.unravel_index(np.nanargmin(best), best.shape)
        box = {"x0": column - 0.5, "x1": column + 0.5, "y0": row - 0.5, "y1": row + 0.5}
        xaxis = _knob_axis(x, across.categories)
        xaxis["title"]["standoff"] = 26  # with a colour bar above, plotly puts it among the tick labels
        return style.figure(
            [cells],
            xaxis=xaxis,
            yaxis=_knob_axis(y, down.categories) if y and y != x else {"visible": False},
            shapes=[{"type": "rect", "line": {"color": style.FAILED, "width": 2.5}, **box}] * self.has_winner,
            height=max(280, 140 + _LINE_PIXELS * min(len(rows), _MOST_TICKS)),
            margin={"t": 8},
        )

    def parallel_coordinates(self) -> go.Figure:
        self._require_a_swept_knob()
        # Later lines cover earlier ones, so the best go last.
        drawn = thinned(self.values.to_frame(), _MOST_LINES).sort_values("value", ascending=False)
        values = drawn["value"].to_numpy() / self.axis.size
        spread = self.axis.spread(values).tolist()
        room = _LETTERS_ACROSS // (len(self.knobs.columns) + 1)
        longest = min(max(map(len, self.knobs.columns)), _KNOB_LETTERS)
        slant = 0 if longest < room else 30
        axes = [
            {"label": style.shortened(name, _KNOB_LETTERS), "values": codes[drawn.index].tolist()}
            | _ticks(self.knobs[name].cat.categories, max(min(room, _VALUE_LETTERS), 4))
            for name, codes in self._codes.items()
        ]
        axes.append({"label": self.axis.title(), "values": spread, **_value_ticks(self.axis, values)})
        line = {"color": spread, "colorscale": style.FAST_TO_SLOW}
        looks = {"line": line, "labelangle": -slant, "rangefont": {"color": "rgba(0,0,0,0)"}}
        looks["tickfont"] = {"color": "#222222"}  # plotly gives these a white halo, on a dark page too
        notes = style.footnotes(style.thinning_note(len(drawn), len(self.values)), below=16)
        above = 48 + (3 * longest if slant else 0)
        return style.figure(
            [{"type": "parcoords", "dimensions": axes, **looks}],
            annotations=notes["annotations"],
            height=above + 220 + notes["margin"]["b"],
            margin=notes["margin"] | {"l": 76, "r": 90 if slant else 60, "t": above},
        )

    @cached_property
    def _codes(self) -> pd.DataFrame:
        return pd.DataFrame({name: column.cat.codes for name, column in self.knobs.items()})

    def _require_a_swept_knob(self) -> None:
        if self.knobs.columns.empty:
            raise Error(f"No knob of {self.solver} took more than one value in the trials that passed.")

    def _short(self, name: str) -> str:
        if (short := str(name).removeprefix(f"{self.solver}.")) not in self.knobs:
            raise unknown("swept knob", name, self.knobs.columns)
        return short


def heat_map(
    frame: pd.DataFrame,
    x: str | None = None,
    y: str | None = None,
    *,
    problem: str | None = None,
    solver: str | None = None,
    objective: Any = None,
) -> go.Figure:
    """The best value at each pair of values of two knobs: by default, the two that matter most."""
    return KnobTable.of(frame, problem, solver, objective).heat_map(x, y)


def parallel_coordinates(
    frame: pd.DataFrame, *, problem: str | None = None, solver: str | None = None, objective: Any = None
) -> go.Figure:
    """A line for each trial, through its knobs' values to its own."""
    return KnobTable.of(frame, problem, solver, objective).parallel_coordinates()


def importance(
    frame: pd.DataFrame, *, problem: str | None = None, solver: str | None = None, objective: Any = None
) -> go.Figure:
    """How much of the variation in value each knob accounts for, among the configs that were tried."""
    return KnobTable.of(frame, problem, solver, objective).importance()


def _parsed(texts: list[str]) -> list[dict[str, Any]]:
    """Parsing all configs in one call is several times faster, but one malformed config fails that call."""
    try:
        configs = json.loads(f"[{','.join(texts)}]")
        kinds = {type(value) for config in configs for value in config.values()}
        if len(configs) == len(texts) and kinds <= {int, float, str}:
            return configs
    except (ValueError, AttributeError, RecursionError):
        pass
    return [config_of({"config": text}) for text in texts]


def _levels(column: pd.Series) -> pd.Categorical:
    """Numbers in order, then text. A config that lacks the knob counts as a value of its own."""
    filled = column.where(column.notna(), "unset")
    return pd.Categorical(filled, sorted(set(filled), key=lambda value: (isinstance(value, str), value)))


def _brief(number: float) -> str:
    return f"{number:.3g}" if abs(number) < 100 else f"{number:.0f}"


def _ticks(values: pd.Index, letters: int = _VALUE_LETTERS) -> dict[str, Any]:
    places = list(range(0, len(values), ceil_div(len(values), _MOST_TICKS)))
    return {"tickvals": places, "ticktext": [style.shortened(values[place], letters) for place in places]}


def _knob_axis(name: str | None, values: pd.Index) -> dict[str, Any]:
    looks = {"showgrid": False, "tickfont": {"size": 10 if len(values) > _MOST_LABELLED_COLUMNS else 12}}
    return {"title": {"text": style.shortened(name, _KNOB_LETTERS)}, **looks, **_ticks(values)}


def _value_ticks(axis: ValueAxis, values: np.ndarray) -> dict[str, Any]:
    marks = np.unique((np.geomspace if axis.is_log else np.linspace)(np.nanmin(values), np.nanmax(values), 5))
    return {"tickvals": axis.spread(marks).tolist(), "ticktext": list(map(_brief, marks))}


def _colours(axis: ValueAxis, values: np.ndarray) -> dict[str, Any]:
    """The bar lies above the map, which needs all its width for many columns."""
    bar = {
        "title": {"text": axis.title("Best"), "side": "top", "font": {"size": 12}},
        "orientation": "h",
        "y": 1,
    }
    bar |= {
        "thickness": 8,
        "outlinewidth": 0,
        "ypad": 4,
        "tickfont": {"size": 10},
        **_value_ticks(axis, values),
    }
    return {"colorscale": style.FAST_TO_SLOW, "colorbar": bar}
