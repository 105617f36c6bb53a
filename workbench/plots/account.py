"""Says in words what limits a winner.

Each sentence comes from a figure in its row or from the device's roofs.
"""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from workbench.core.errors import Error
from workbench.core.units import format_bytes, format_rate, format_time
from workbench.engines.registry import stored_timing
from workbench.history.analysis import roofs as caveats
from workbench.history.analysis.host_time import host_time_note
from workbench.history.analysis.roofs import MEASURED, Roofs, format_bandwidth
from workbench.history.analysis.work import cached_bytes, per_second
from workbench.history.store.schema import SCHEMA
from workbench.objectives.stored import format_value, gain, is_a_time, objective_of, title_of, value_text
from workbench.plots.trials import best_first, contenders, fair_baselines, flag, records, rows_of

_NEAR_THE_ROOF = 0.7
_LOW_OCCUPANCY = 0.25
_NOISY = 0.05
_WORTH_MENTIONING = 0.1
_DOUBTS = {
    caveats.TOO_MANY_FLOPS: (
        "Its stated FLOPs would put it above the arithmetic roof, so no rate is given. "
        "Check flops=, unless it computes in a narrower type than its arrays hold."
    ),
    caveats.TOO_MANY_BYTES: (
        "Its stated bytes would put it above the memory roof, so no rate is given. "
        "Check bytes=, unless much of its data stays in cache."
    ),
    caveats.OUTRUNS_ARRAYS: (
        "Its stated bytes are more than reading and writing all its arrays would move, so no rate is given. "
        "Check bytes=: what is read again from cache does not count."
    ),
    caveats.UNEXPLAINED: "Its rate would be above a roof, so none is given: the time or the roof is wrong.",
}


def limits(
    frame: pd.DataFrame, *, problem: str | None = None, roofs: Roofs | None = None, objective: Any = None
) -> list[str]:
    """Sentences on the winner, of which the first is the verdict. `roofs` is as for `roofline`."""
    rows = rows_of(frame, problem, (), objective).reindex(columns=[*SCHEMA.names, "forgotten", "value"])
    if (timed := contenders(rows)).empty:
        raise Error("No config passed, so there is no winner to account for.")
    best = best_first(timed).iloc[0]
    roofs = (roofs or Roofs.for_trial(best, frame)).raised_by(best)
    return [*_against_roofs(best, roofs), *_hindrances(best), *_rivals(best, timed, rows)]


def _against_roofs(best: pd.Series, roofs: Roofs) -> Iterator[str]:
    rate, traffic = per_second(best, "flops"), per_second(best, "bytes")
    if not rate and not traffic:
        yield "Its FLOPs and bytes are not known, so nothing says how near the device's limits it is."
        yield "A wb.Kernel or wb.Function takes them as flops= and bytes=."
        return
    if (caveat := roofs.caveat(best)) in _DOUBTS:
        yield _DOUBTS[caveat]
        return
    bandwidth = None if caveat else roofs.bandwidth
    uses = [
        ("arithmetic", "computes", rate, roofs.flops, roofs.source, format_rate),
        ("memory traffic", "moves at least", traffic, bandwidth, roofs.source_of("bytes"), format_bandwidth),
    ]
    shares = {what: (used / roof, source) for what, _, used, roof, source, _ in uses if roof and used}
    yield _verdict(best, shares, caveat, sum(map(bool, (rate, traffic))))
    for what, verb, used, roof, source, spell in uses:
        if used:
            share = f": {used / roof:.0%} of the {source} {spell(roof)}" if roof else ""
            cache = f", with {caveat}" if caveat and what != "arithmetic" else ""
            yield f"It {verb} {spell(used)}{share}{cache}."
    if traffic and bandwidth and (cached := cached_bytes(best)) >= _WORTH_MENTIONING * best["bytes"]:
        yield f"Up to {format_bytes(cached)} of its output may still have been in cache when it ended."
    if rate and traffic and roofs.flops and bandwidth:
        intensity, ridge = rate / traffic, roofs.flops / bandwidth
        advice = (
            "no kernel can beat the arithmetic roof"
            if intensity >= ridge
            else "only moving fewer bytes, by fusion or a narrower dtype, raises its roof"
        )
        yield f"The problem has {intensity:.3g} FLOPs a byte and the roofs meet at {ridge:.3g}, so {advice}."


def _verdict(best: pd.Series, shares: dict[str, tuple[float, str]], caveat: str, known: int) -> str:
    """`shares` has each roof's share and source, and `known` counts the rates that are known."""
    tightest, (share, source) = max(shares.items(), key=lambda item: item[1], default=("", (0.0, "")))
    if source == MEASURED and round(share, 3) >= 1:
        return f"No trial on this device has done better at {tightest}, so the winner itself sets that roof."
    if share >= _NEAR_THE_ROOF:
        return f"The winner is limited by {tightest}: it reaches {share:.0%} of that roof."
    if caveat == caveats.IN_CACHE:
        return "The winner was timed with its data left in cache, so the memory roof does not bound it."
    if caveat:
        return "The winner is limited by memory traffic, and its output was still in cache when it ended."
    if best["time_us"] < stored_timing(best["engine"]).launch_bound_us:
        return f"At {format_time(best['time_us'])}, the winner is too short to fill the GPU."
    if len(shares) == known:
        return f"The winner is well under both roofs. The nearer is {tightest}, at {share:.0%}."
    return "The limit is not known yet: this device's roofs have not both been measured."


def _hindrances(best: pd.Series) -> Iterator[str]:
    if best["spill_bytes"] > 0:
        yield (
            f"It spills {format_bytes(best['spill_bytes'])} a thread from registers to memory. "
            "A smaller tile for each thread would avoid that."
        )
    if best["occupancy"] <= _LOW_OCCUPANCY and best["registers"] > 0 and best["shared_bytes"] >= 0:
        yield (
            f"With {best['registers']:.0f} registers a thread and {format_bytes(best['shared_bytes'])} of "
            f"shared memory a block, {best['occupancy']:.0%} of a multiprocessor's warps are resident. That "
            "is usual for a pipelined tensor-core kernel; any other has few warps to hide latency with."
        )
    if best["host_latency_us"] > best["time_us"]:
        yield (
            f"Launching and waiting add {format_time(best['host_latency_us'])} on the host, more than the "
            "kernel takes. Queue several calls before waiting."
        )
    if note := host_time_note(best):
        yield note
    if isinstance(best["throttle"], str) and best["throttle"]:
        yield f"The device was throttled while it was timed: {best['throttle']}."
    if best["spread"] > _NOISY:
        yield f"Its samples spread by {best['spread']:.0%}, so smaller differences between configs are noise."


def _rivals(best: pd.Series, timed: pd.DataFrame, rows: pd.DataFrame) -> Iterator[str]:
    baselines, notes = fair_baselines(rows[rows["timing_method"].isin([best["timing_method"]])])
    yield from notes
    if not is_a_time(objective_of(best)):
        yield from _by_value(timed, baselines)
        return
    for _, row in baselines.tail(1).iterrows():
        name, share = row["baseline_label"], row["time_us"] / best["time_us"]
        yield f"It runs at {share:.0%} of the speed of {name}, which takes {format_time(row['time_us'])}."
    for time in timed.loc[flag(timed, "is_default"), "time_us"].head(1):
        if time > best["time_us"]:
            yield f"Tuning gained {time / best['time_us']:.2f}× over the default config."
        else:
            yield "No config that was tried beat the default."


def _by_value(timed: pd.DataFrame, baselines: pd.DataFrame) -> Iterator[str]:
    (best,), (fastest,) = records(best_first(timed).head(1)), records(timed.nsmallest(1, "time_us"))
    objective = objective_of(best)
    power = f", at {best['power_w']:.0f} W" if best["power_w"] else ""
    yield f"It won by {title_of(objective)}, with {value_text(best)}{power}."
    for row in records(baselines.dropna(subset="value").tail(1)):
        yield f"That is against {format_value(objective, row['value'])} for {row['baseline_label']}."
    if (speed := gain(fastest["time_us"], best["time_us"]) or 1) > 1:
        yield f"The fastest config runs at {speed:.2f}× its speed, with {value_text(fastest)}."
