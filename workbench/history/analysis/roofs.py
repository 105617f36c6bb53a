"""A device's peak FLOP/s and bandwidth, and the caveats to print beside a trial's rate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from workbench.core.errors import Error
from workbench.core.units import format_rate
from workbench.engines.peaks import PUBLISHED
from workbench.history.analysis.work import (
    Trial,
    cached_bytes,
    is_stated,
    is_timed_in,
    outruns_its_arrays,
    per_second,
    roof_dtype,
)
from workbench.ops.registry import find_anchor
from workbench.tensors.dtypes import NIBBLES

if TYPE_CHECKING:
    import pandas as pd

MEASURED = "best measured"

IN_CACHE = "data left in cache"
OUTPUT_IN_CACHE = "output still in cache"
TOO_MANY_FLOPS = "above the roof: check flops="
TOO_MANY_BYTES = "above the roof: check bytes="
OUTRUNS_ARRAYS = "more than its arrays hold: check bytes="
UNEXPLAINED = "above the roof"
# A rate with one of these caveats is probably wrong.
DOUBTS = (TOO_MANY_FLOPS, TOO_MANY_BYTES, OUTRUNS_ARRAYS, UNEXPLAINED)

# A trial can set a measured roof only if it is large, and clearly bound by memory or by arithmetic.
_STREAMING_BYTES, _STREAMING_INTENSITY = 64 << 20, 2
_COMPUTING_FLOPS, _COMPUTING_INTENSITY = 1e9, 64
# A user's kernel may beat our own by this much. Beyond it, a wrong count is the likelier cause.
_CREDIBLE_LEAD = 1.5
_ROUNDING = 1 + 1e-9
_NEEDED = ("problem", "device", "time_us", "flops", "bytes", "dtypes", "timing_method")


@dataclass(frozen=True)
class Roofs:
    """Peak FLOP/s and bytes per second. Either is None if it is neither published nor measured.

    `bandwidth_source` is for a card whose bandwidth is published, and whose peak in this type is not.
    """

    flops: float | None = None
    bandwidth: float | None = None
    source: str = "given"
    bandwidth_source: str | None = None

    @staticmethod
    def of(device: str, dtype: str, frame: pd.DataFrame) -> Roofs:
        """The published peaks, or else the best rates among `frame`'s trials on the device, baselines too."""
        is_published = device in PUBLISHED and dtype in PUBLISHED[device].flops
        return Roofs.among(device, dtype, [] if is_published else fastest_of_each(frame, device))

    @staticmethod
    def for_trial(trial: Trial, frame: pd.DataFrame) -> Roofs:
        return Roofs.of(trial["device"], roof_dtype(trial), frame)

    @staticmethod
    def among(device: str, dtype: str, trials: Sequence[Trial]) -> Roofs:
        """As `of`, given rows of that device."""
        peaks = PUBLISHED.get(device)
        if peaks and dtype in peaks.flops:
            return Roofs(peaks.flops[dtype], peaks.bandwidth, "published")
        dtype = "s8" if dtype in ("u8", *NIBBLES) else dtype
        alike = [trial for trial in trials if roof_dtype(trial) == dtype and not _streams(trial)]
        flops = _best_rate(alike, "flops", list(filter(_computes, alike)))
        if peaks:
            return Roofs(flops, peaks.bandwidth, MEASURED, "published")
        cold = [trial for trial in trials if is_timed_in(trial, "cold") and not outruns_its_arrays(trial)]
        return Roofs(flops, _best_rate(cold, "bytes", list(filter(_streams, cold))), MEASURED)

    @property
    def is_complete(self) -> bool:
        return bool(self.flops and self.bandwidth)

    def source_of(self, column: str) -> str:
        return (column == "bytes" and self.bandwidth_source) or self.source

    def raised_by(self, trial: Trial) -> Roofs:
        """Raises a measured roof to this trial's rate, if the trial beat it."""

        def raised(roof: float | None, column: str) -> float | None:
            gives_way = self.source_of(column) == MEASURED and not is_stated(trial)
            return max(roof, per_second(trial, column)) if roof and gives_way else roof

        bandwidth = raised(self.bandwidth, "bytes") if is_timed_in(trial, "cold") else self.bandwidth
        return replace(self, flops=raised(self.flops, "flops"), bandwidth=bandwidth)

    def caveat(self, trial: Trial) -> str:
        """The warning to print beside the trial's rate, or "" if it needs none."""
        if self.flops and per_second(trial, "flops") > self.flops * _ROUNDING:
            return TOO_MANY_FLOPS if is_stated(trial) else UNEXPLAINED
        traffic, is_hot = per_second(trial, "bytes"), is_timed_in(trial, "hot")
        is_above = bool(self.bandwidth and traffic > self.bandwidth * _ROUNDING)
        if self.bandwidth and is_above:
            if traffic * (1 - cached_bytes(trial) / trial["bytes"]) > self.bandwidth:
                return TOO_MANY_BYTES if is_stated(trial) else UNEXPLAINED
            if not is_hot:
                return OUTPUT_IN_CACHE
        if outruns_its_arrays(trial) and (is_above or not self.bandwidth):
            return OUTRUNS_ARRAYS
        return IN_CACHE if is_hot else ""


def rate_caveat(trial: Trial, roofs: Roofs | None = None) -> str:
    """By default only published roofs are known."""
    return (roofs or Roofs.among(trial.get("device"), roof_dtype(trial), [])).caveat(trial)


def rate_text(trial: Trial, roofs: Roofs | None = None) -> str:
    """FLOP/s for a product or a user's kernel, and otherwise GB/s, with any caveat. Empty if not known."""
    flops, traffic = per_second(trial, "flops"), per_second(trial, "bytes")
    if not flops and not traffic:
        return ""
    op = find_anchor(trial.get("operation"))
    computes = op.multiplies_matrices if op else is_stated(trial)
    rate = format_rate(flops) if flops and (computes or not traffic) else format_bandwidth(traffic)
    return f"{rate} ({caveat})" if (caveat := rate_caveat(trial, roofs)) else rate


def format_bandwidth(bytes_per_second: float) -> str:
    return f"{float(f'{bytes_per_second / 1e9:.4g}'):g} GB/s"


def fastest_of_each(frame: pd.DataFrame, device: str) -> list[Trial]:
    """One row for each problem, timing method and count of work on the device."""
    if not set(_NEEDED) <= set(getattr(frame, "columns", ())):
        raise Error(f"Expected a frame of trials, such as result.frame, with {', '.join(_NEEDED)}.")
    rows = frame[[name for name in (*_NEEDED, "operation", "engine") if name in frame]]
    rows = rows[(rows["device"] == device) & (rows["time_us"] > 0)].sort_values("time_us")
    return rows.drop_duplicates(["problem", "timing_method", "flops", "bytes"]).to_dict("records")


def _best_rate(trials: Sequence[Trial], column: str, leaning: Sequence[Trial]) -> float | None:
    """The highest credible rate, or None if `leaning` has no trial that was bound by this resource."""
    rates = [per_second(trial, column) for trial in trials]
    if all(map(is_stated, leaning)):
        return max(rates) if leaning else None
    counted = max(rate for rate, trial in zip(rates, trials, strict=True) if not is_stated(trial))
    return max(rate for rate in rates if rate <= counted * _CREDIBLE_LEAD)


def _computes(trial: Trial) -> bool:
    flops, nbytes = trial["flops"] or 0, trial["bytes"] or 0
    return flops >= _COMPUTING_FLOPS and 0 < nbytes * _COMPUTING_INTENSITY <= flops


def _streams(trial: Trial) -> bool:
    flops, nbytes = trial["flops"] or 0, trial["bytes"] or 0
    return nbytes >= _STREAMING_BYTES and not flops > nbytes * _STREAMING_INTENSITY
