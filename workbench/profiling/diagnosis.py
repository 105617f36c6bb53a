"""Says in a few sentences what limits a config, and which knobs bear on that."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from workbench.core.units import format_bytes, format_time
from workbench.history.text import counted
from workbench.profiling.causes import SHORT_NS, UNITS, grid_warps, hottest_address, losses, possible_warps
from workbench.profiling.figures import active_lanes, busiest_stall, occupancy_limiter
from workbench.profiling.instructions import (
    ATOMICS,
    BANK_CONFLICTS,
    DIVERGENCE,
    SPILLS,
    TOO_FEW_BLOCKS,
    UNCOALESCED,
)
from workbench.profiling.knobs import BLOCK_SIZE, LATENCY, REUSE, SHARED_MEMORY
from workbench.profiling.record import Counted, Counters, ProfileRecord

# A smaller estimate is within the method's own error, so it accuses nothing.
LEAST_SHARE = 0.2
ONLY_THE_COMPILER = (
    "Those are the compiler's figures. Only counters show how it uses memory, and what it waits for."
)
_NEAR_ITS_PEAK = 60  # percent, of a launch whose start and end are idle
_UNEXPLAINED = 10  # percent
_LOW_OCCUPANCY = 0.5
_MOST_FINDINGS, _MOST_KNOBS = 3, 3
_LIMITER_TOPICS = {"registers": SPILLS, "shared memory": SHARED_MEMORY, "block size": BLOCK_SIZE}


@dataclass(frozen=True)
class Finding:
    """`share` estimates how much of the config's time mending the cause would save."""

    cause: str
    share: float
    kernel: str
    knobs: list[str]
    evidence: str
    advice: str

    @property
    def sentence(self) -> str:
        return f"{self.evidence} {self.advice}"


def findings_of(record: ProfileRecord) -> list[Finding]:
    """Costliest first. A cause's losses in each launch add up, and the worst launch gives the evidence."""
    total = sum(each.counters["duration_ns"] for each in record.launches)
    by_cause: dict[str, list[tuple[float, Counted]]] = {}
    for launch in record.launches if total else ():
        for cause, share in losses(launch.counters).items():
            by_cause.setdefault(cause, []).append((share * launch.counters["duration_ns"] / total, launch))
    findings = []
    for cause, parts in by_cause.items():
        if (share := sum(part for part, _ in parts)) >= LEAST_SHARE:
            _, worst = max(parts, key=lambda pair: pair[0])
            subject, evidence, remedy = _ACCOUNTS[cause](worst.counters, record)
            where = f", in {worst.name}" * (len(record.launches) > 1)
            where += f", most of all at {worst.places[cause]}" if cause in worst.places else ""
            words = f"{subject} about {min(round(share * 20) / 20, 0.95):.0%} of its time{where}: {evidence}."
            advice = f"{remedy} {_on_knobs(record, cause, or_none=True)}".strip()
            findings.append(Finding(cause, share, worst.name, _knobs(record, cause), words, advice))
    return sorted(findings, key=lambda finding: -finding.share)


def main_launch(record: ProfileRecord) -> Counted:
    return max(record.launches, key=lambda each: each.counters["duration_ns"])


def sentences_on(record: ProfileRecord) -> list[str]:
    """The first is the verdict."""
    if not record.launches:
        return list(_from_the_compiler(record))
    findings, main = findings_of(record)[:_MOST_FINDINGS], main_launch(record)
    c = main.counters
    said = [finding.sentence for finding in findings] + [_limit(c, record, bool(findings)), _warps(c)]
    if len(record.launches) > 1:
        share = c["duration_ns"] / (sum(each.counters["duration_ns"] for each in record.launches) or 1)
        said.append(
            f"Of its {len(record.launches)} launches, that is {main.name}, with {share:.0%} of the time."
        )
    return [sentence for sentence in said if sentence]


def _limit(c: Counters, record: ProfileRecord, has_findings: bool) -> str:
    names = UNITS | {"atomic": "the atomic unit of one L2 slice", "sm_pct": "a pipe of the multiprocessors"}
    c = Counters(c | {"atomic": 100 * hottest_address(c)})
    if c["sm_pct"] < _UNEXPLAINED + max(c[unit] for unit in UNITS):  # or it is one that has no counter here
        del names["sm_pct"]
    unit, second, *_ = sorted(names, key=lambda name: -c[name])
    busy = f"{names[unit]}, at {c[unit]:.0f}% of its peak"
    if has_findings:
        return f"The busiest unit is {busy}."
    if c[unit] >= _NEAR_ITS_PEAK:
        # Writes may stay in L2, so a kernel that reuses nothing can move twice DRAM's bytes through it.
        is_streaming = unit == "l2_pct" and 32 * c["l2_sectors"] < 2.5 * c["dram_bytes"]
        advice = {
            "dram_pct": "Only moving fewer bytes, by fusion or a narrower type, would gain much.",
            "tensor_pct": "Little is left for a knob to gain.",
            "l1_pct": f"More reuse in registers would relieve it. {_on_knobs(record, REUSE)}",
            "l2_pct": f"More reuse within a block would relieve it. {_on_knobs(record, REUSE)}",
            "atomic": f"A smaller grid would update that address less. {_on_knobs(record, TOO_FEW_BLOCKS)}",
            "fp64_pct": "Check that it needs doubles: a literal such as 0.5 is one, and 0.5f is not.",
        }.get("dram_pct" if is_streaming else unit, "Only fewer or cheaper instructions would gain much.")
        return f"It is limited by {busy}, ahead of {names[second]} at {c[second]:.0f}%. {advice}".strip()
    if c["duration_ns"] < SHORT_NS:
        return (
            f"At {format_time(c['duration_ns'] / 1000)} it is too short to load any unit: starting and "
            f"ending take most of that. The busiest is {busy}. Fuse it with another, or give it more work."
        )
    limiter, topic = occupancy_limiter(c), LATENCY
    advice = "More work in flight would hide it."
    is_full = c["occupancy_pct"] > 0.75 * c["possible_occupancy_pct"]
    if grid_warps(c) <= possible_warps(c) / 2 and not c["asynchronous_loads"]:
        advice, topic = "A larger grid would give it more warps to hide that with.", TOO_FEW_BLOCKS
    elif limiter and is_full and c["occupancy_pct"] <= 100 * _LOW_OCCUPANCY and not c["asynchronous_loads"]:
        advice = f"More warps would hide it, and they are limited by {limiter}."
        topic = _LIMITER_TOPICS[limiter.partition(" and ")[0]]
    return (
        f"It is limited by latency: the busiest unit is {busy}. {advice} {_on_knobs(record, topic)}".strip()
    )


def _warps(c: Counters) -> str:
    limiter, stall = occupancy_limiter(c), busiest_stall(c)
    words = f"Occupancy is {c['occupancy_pct']:.0f}%, of a possible {c['possible_occupancy_pct']:.0f}%"
    words += f" (limited by {limiter})" if limiter else ""
    return words + (f", and warps spend {stall[1]:.0%} of their time on {stall[0]}." if stall else ".")


def _from_the_compiler(record: ProfileRecord) -> Iterator[str]:
    r = record.resources
    if not r["registers"]:
        return
    if r["spill_bytes"]:
        yield (
            f"The compiler spills {format_bytes(r['spill_bytes'])} a thread from registers to local memory, "
            f"which is costly if it is in the inner loop. {_on_knobs(record, SPILLS)}"
        ).strip()
    if 0 < r["blocks"] < r["multiprocessors"]:
        yield (
            f"It launches {counted(int(r['blocks']), 'block')} on {r['multiprocessors']:.0f} "
            f"multiprocessors, so the others idle. {_on_knobs(record, TOO_FEW_BLOCKS)}"
        ).strip()
    used = [f"{r['registers']:.0f} registers a thread"]
    used += [f"{format_bytes(r['shared_bytes'])} of shared memory a block"] * bool(r["shared_bytes"])
    allowed = f", and can reach an occupancy of {r['occupancy']:.0%}" * bool(r["occupancy"])
    yield f"It uses {' and '.join(used)}{allowed}."
    yield ONLY_THE_COMPILER


def _knobs(record: ProfileRecord, topic: str) -> list[str]:
    return record.knobs.get(topic, [])[:_MOST_KNOBS]


def _on_knobs(record: ProfileRecord, topic: str, *, or_none: bool = False) -> str:
    values = {id.removeprefix(f"{record.solver}."): value for id, value in record.config.items()}
    named = [f"{name} (now {values[name]})" for name in _knobs(record, topic) if name in values]
    if not named:
        return "None of its knobs seems to bear on that." * bool(or_none and values)
    if len(named) == 1:
        return f"The knob {named[0]} bears on that."
    return f"The knobs {', '.join(named[:-1])} and {named[-1]} bear on that."


# Each gives the subject and verb of a sentence, the evidence, and the usual remedy.
_Account = tuple[str, str, str]


def _uncoalesced(c: Counters, record: ProfileRecord) -> _Account:
    excess = {way: c[f"{way}_sectors"] - c[f"ideal_{way}_sectors"] for way in ("load", "store")}
    ways = [way for way in excess if excess[way] >= max(excess.values()) / 3]
    ratio = sum(c[f"{way}_sectors"] for way in ways) / (sum(c[f"ideal_{way}_sectors"] for way in ways) or 1)
    return (
        f"Uncoalesced {' and '.join(f'{way}s' for way in ways)} cost",
        f"they touch {ratio:.1f}× the 32-byte sectors that their data needs",
        "Give neighbouring threads neighbouring addresses.",
    )


def _bank_conflicts(c: Counters, record: ProfileRecord) -> _Account:
    ratio = c.ratio("shared_wavefronts", "ideal_shared_wavefronts")
    return (
        "Bank conflicts cost",
        f"its accesses to shared memory take {ratio:.1f}× the passes that they need",
        "Pad the array's rows, or swizzle its index.",
    )


def _spills(c: Counters, record: ProfileRecord) -> _Account:
    moved = f"{format_bytes(32 * c['local_sectors'])} go to and from local memory"
    if record.resources["spill_bytes"] or "spill_bytes" not in record.resources:
        return (
            "Register spills cost",
            f"its values do not fit in {c['registers']:.0f} registers a thread, so {moved}",
            "Keep fewer values live in each thread, or loosen the launch bound.",
        )
    return (
        "Spills to local memory cost",
        f"an array that is indexed at run time cannot stay in registers, so {moved}",
        "Unroll the loops over it so that each index is a constant, or move it to shared memory.",
    )


def _too_few_blocks(c: Counters, record: ProfileRecord) -> _Account:
    blocks, units = int(c["blocks"]), int(c["multiprocessors"])
    launched = (
        f"it launches {counted(blocks, 'block')} of {c['threads']:.0f} threads on {units} multiprocessors"
    )
    if blocks < units:
        effect = f"so {units - blocks} of those idle"
    elif grid_warps(c) < possible_warps(c):
        effect = "which leaves each too few warps to hide latency"
    else:
        effect = "so many of those idle while the last blocks finish"
    return "Too few blocks cost", f"{launched}, {effect}", "Cut the work into more blocks."


def _divergence(c: Counters, record: ProfileRecord) -> _Account:
    evidence = f"on average {active_lanes(c):.0f} of a warp's 32 lanes work"
    if 0 < c["threads"] < 32:
        return "Idle lanes cost", evidence, f"A block of {c['threads']:.0f} threads cannot fill a warp."
    return (
        "Divergence costs",
        evidence,
        "Have the threads of a warp take the same branches and loop as often.",
    )


def _atomics(c: Counters, record: ProfileRecord) -> _Account:
    return (
        "Contended atomics cost",
        f"its {c['atomic_lanes']:,.0f} atomic operations queue for the same few addresses",
        "Combine values in a warp or a block first, or keep several copies of the target.",
    )


_ACCOUNTS: dict[str, Callable[[Counters, ProfileRecord], _Account]] = {
    UNCOALESCED: _uncoalesced,
    BANK_CONFLICTS: _bank_conflicts,
    SPILLS: _spills,
    TOO_FEW_BLOCKS: _too_few_blocks,
    DIVERGENCE: _divergence,
    ATOMICS: _atomics,
}
