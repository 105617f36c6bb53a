"""Reads logs and histories, mixed, as named series of timed problems."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.batches.logs import has_records, log_rows
from workbench.core.errors import Error
from workbench.core.files import PathLike, digest, read_text
from workbench.history.exchange.bundle import Bundle
from workbench.history.exchange.sources import read_source
from workbench.history.history import History
from workbench.history.store.run_records import with_reuses
from workbench.history.store.schema import Row
from workbench.objectives.stored import TIME, value_column
from workbench.solvers.baselines.labels import baseline_label, baseline_name, is_superseded

if TYPE_CHECKING:
    import pandas as pd

_OTHER_SUFFIXES = (".html", ".htm", ".parquet", ".json")


def is_log(source: Any) -> bool:
    """Whether it is a file that holds synthdnn's or benchdnn's records."""
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(source).expanduser()
    return _may_be_log(path) and has_records(read_text(path))


def read_log(name: PathLike) -> list[Row]:
    """History rows, in a run for each name in the log. Records with no name take the file's."""
    path = Path(name).expanduser()
    text = read_text(path)
    rows, content = log_rows(text, str(path)), digest(path.name, text)
    written = datetime.fromtimestamp(path.stat().st_mtime, UTC)
    # A status line has no name, so it goes with the records if they have only one.
    names = {row["label"] for row in rows if row["timing_method"]}
    unnamed = (names.pop() if len(names) == 1 else None) or path.name
    for number, row in enumerate(rows):
        label = row["label"] or unnamed
        row |= {"trial_id": digest(content, str(number)), "run_id": digest(content, label)[:16]}
        row |= {"label": label, "revision": 0, "timestamp": written + timedelta(microseconds=number)}
    return rows


def read_sources(*sources: Any, names: Sequence[str] = ()) -> pd.DataFrame:
    """The best time of each problem in each series, in the history's columns and `series`.

    A source is a log, a history, a collection, a sweep's result or a frame of trials. It has a series for
    each label and device, and another for each library timed beside ours. Series keep their sources' order.
    `names` stand in for the paths of sources that have been read already.
    """
    import pandas as pd

    if not sources:
        raise Error("Give at least one source: a log or a history.")
    found = []
    for number, source in enumerate(sources, 1):
        place = names[number - 1] if names else source.path if isinstance(source, History) else source
        path = Path(place) if isinstance(place, str | os.PathLike) else None
        short, full = (path.absolute().name, str(path)) if path else [f"source {number}"] * 2
        for name, best in _series(_trials(source), short):
            found.append(([name, name if name == short else f"{name} ({short})", f"{name} ({full})"], best))
    if not found:
        raise Error("No source has a time: every problem failed, was skipped, or was only checked.")
    series = _distinct([candidates for candidates, _ in found])
    frames = [best.assign(series=name) for name, (_, best) in zip(series, found, strict=True)]
    return pd.concat(frames, ignore_index=True)


def _trials(source: Any) -> pd.DataFrame:
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if not os.path.exists(path):
            raise Error(f"There is no log or history at {path}.")
        if _may_be_log(path):
            source = Bundle.of_rows(read_log(path))
    bundle = read_source(source)
    return with_reuses(bundle.table, bundle.edits.reuses).to_pandas()


def _may_be_log(path: Path) -> bool:
    return os.path.isfile(path) and not set(path.suffixes) & set(_OTHER_SUFFIXES)


def _series(trials: pd.DataFrame, unlabelled: str) -> list[tuple[str, pd.DataFrame]]:
    trials = trials.fillna({"label": unlabelled, "device": "", "solver": ""})
    trials = trials.assign(is_baseline=trials["is_baseline"].eq(True), objective=_objectives(trials))
    # Each objective's winners are a series of their own.
    trials["label"] = trials["label"].where(
        trials["objective"] == TIME, trials["label"] + ", by " + trials["objective"]
    )
    has_failed = ~trials["status"].isin(["ok", "unsupported"])
    tried = trials[(trials["status"].eq("ok") & trials["time_us"].gt(0)) | has_failed]
    # Where the newest run failed, an older one's time is no longer to be had.
    runs = tried.groupby(["label", "device", "problem", "is_baseline"])["run_id"]
    timed = tried[tried["run_id"].eq(runs.transform("last")) & tried["status"].eq("ok")]
    kinds = timed.loc[timed["is_baseline"], ["problem", "solver", "is_baseline", "dtypes", "baseline_call"]]
    baselines = kinds.to_dict("index")
    timed = timed.drop([index for index, row in baselines.items() if is_superseded(row)])
    libraries = timed.index.to_series().map(lambda i: baseline_label(baselines[i]) if i in baselines else "")
    found = []
    for label, labelled in timed.groupby("label", sort=False):
        devices, names = labelled["device"], libraries[labelled.index]
        for (library, device), rows in labelled.groupby([names, devices]):
            # A log of one library keeps its own name, unless there is a caveat to give.
            is_named = names.nunique() > 1 or library != baseline_name(rows["solver"].iloc[0])
            details = [device] * (devices.nunique() > 1) + [library] * bool(library and is_named)
            order = [
                name
                for name in dict.fromkeys([value_column(rows["objective"].iloc[0]), "time_us"])
                if name in rows
            ]
            best = rows.sort_values(order, kind="stable").drop_duplicates("problem").sort_index()
            found.append((", ".join([str(label), *details]), best))
    return found


def _objectives(trials: pd.DataFrame) -> pd.Series:
    return trials.reindex(columns=["objective"])["objective"].astype(object).fillna(TIME).astype(str)


def _distinct(candidates: list[list[str]]) -> list[str]:
    """Each series' shortest name that no other shares. The same source twice is numbered."""
    counts = [Counter(level) for level in zip(*candidates, strict=True)]
    return [
        next(
            (name for name, count in zip(names, counts, strict=True) if count[name] == 1), f"{names[0]} #{n}"
        )
        for n, names in enumerate(candidates, 1)
    ]
