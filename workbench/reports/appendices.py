"""What follows the plots: the failures, the machine and method, and the code that reproduces a result."""

import functools
import pprint
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from workbench.core.errors import Error
from workbench.graph.graph import Graph
from workbench.history.store.code import TrialCode
from workbench.history.store.schema import Row
from workbench.history.text import counted, some
from workbench.objectives.base import BUILT_IN, measure_of
from workbench.objectives.stored import ENERGY, SUSTAINED, TIME, objective_of
from workbench.reports.answers import Answer
from workbench.space.knobs import config_of, format_config
from workbench.workloads.registry import program_of, stored_workload

FindObject = Callable[[str], str | None]

_MESSAGE_LETTERS = 1200
_SOURCE_LETTERS = 20_000
_METHODS = {
    "cold-events": "Events round one launch, with L2 flushed first and the stream held until all is queued",
    "hot-events": "Events round repeated launches, with the cache left warm",
    "cold-wall": "The wall clock round one call, with its tensors evicted from the caches first",
    "hot-wall": "The wall clock round repeated calls, with the caches left warm",
}
_UNDER_LOAD = {
    SUSTAINED: "Launches back to back once the device had settled, with the cache left warm",
    ENERGY: "Launches back to back once the card had settled, with its energy counter read from tick to tick",
}
_CHECKS = {
    "reference": "every element against a float64 reference",
    "expect": "every element against the kernel's expected output",
    "verify": "by the kernel's own `verify` function",
    "expect and verify": "every element against the kernel's expected output, and by its `verify` function",
    "first config": "only against the first config that ran, which may itself be wrong",
}


def failures(answers: Sequence[Answer]) -> list[dict[str, str]]:
    """An entry for each problem and status, commonest first, with the first such trial as its example."""
    groups = defaultdict(list)
    for number, answer in enumerate(answers):
        for row in answer.rows:
            if row["status"] != "ok":
                groups[number, row["status"], bool(row["is_baseline"])].append(row)
    return [
        {
            "problem": str(rows[0]["problem"]),
            "status": f"{status}{' (baseline)' * is_baseline}",
            "count": f"{len(rows):,}",
            "config": format_config(config_of(rows[0]), str(rows[0]["solver"])),
            "message": _cut(rows[0]["message"] or "", _MESSAGE_LETTERS),
        }
        for (_, status, is_baseline), rows in sorted(groups.items(), key=lambda item: -len(item[1]))
    ]


def machines(answers: Sequence[Answer]) -> dict[str, dict[str, str]]:
    devices: dict[str, list[Row]] = defaultdict(list)
    for answer in answers:
        devices[answer.lead["device"] or "Unnamed device"] += answer.run_rows
    return {
        device: {name: text for name, text in _facts(rows).items() if text}
        for device, rows in devices.items()
    }


def reproduction(best: Row, filename: str, find_object: FindObject) -> str:
    """Python that opens the report and times the winner again. A row's values go in as literals."""
    measure, objective = measure_of(best["timing_method"]), objective_of(best)
    by = f", objective={measure!r}" * (measure != TIME)
    remark = f"# It won by the function {objective!r}, which a report does not hold. Pass it as objective=."
    remarks = [remark] * (objective not in BUILT_IN)
    if best["origin"] != "measured":
        options = f"problem={best['problem']!r}, device={best['device']!r}"
        return (
            "import workbench as wb\n\n# It was not measured by a sweep, so it can only be replayed.\n"
            f"recording = wb.Replay({filename!r}, {options})\n"
            + "".join(f"{line}\n" for line in remarks)
            + f'print(wb.sweep(recording, strategy="exhaustive"{by}, history=False))'
        )
    knobs = pprint.pformat(config_of(best), indent=1, width=100, sort_dicts=False).replace(
        "\n", "\n" + " " * 8
    )
    cache = "hot" if str(best["timing_method"]).startswith("hot") else "cold"
    lines = ["import workbench as wb", "", f"report = wb.History({filename!r})", *remarks]
    count = _problem_count(find_object(best["graph_hash"])) if best["graph_hash"] else 0
    if not count:
        kind = stored_workload(best["operation"]).made_by
        lines += [
            f"source = report.code({best['trial_id']!r}).kernels[0].text",
            f"knobs = {knobs}",
            f"# A report holds no arrays. Make `kernel`, a wb.{kind} of that source, with your own.",
            f"print(wb.sweep(kernel, knobs=knobs, cache={cache!r}{by}, reuse=False))",
        ]
        return "\n".join(lines)
    lines.append(f"graph = report.graph({best['trial_id']!r})")
    options = f"engine={best['engine']!r}, cache={cache!r}{by}, reuse=False"
    if count == 1:
        lines += [
            f"knobs = {knobs}",
            f"print(wb.sweep(graph, solver={best['solver']!r}, knobs=knobs, {options}))",
        ]
    else:
        lines += [
            f"# The graph has {count} problems, and this tunes them all.",
            f"print(wb.sweep(graph, {options}))",
        ]
    return "\n".join(lines)


def own_source(best: Row, find_object: FindObject) -> str:
    """A user's kernel, with the winner's knobs as defines. A built-in solver's is too long to show."""
    try:
        is_own = stored_workload(best["operation"]).has_one_source
        return (
            _cut(TrialCode.of(best, lambda h: find_object(h) or "").source, _SOURCE_LETTERS) if is_own else ""
        )
    except Error:
        return ""


def _facts(rows: Sequence[Row]) -> dict[str, str]:
    def distinct(column: str, describe: Callable[[str], str] = str) -> str:
        return some(dict.fromkeys(describe(row[column]) for row in rows if row[column]), 8)

    def method(name: str) -> str:
        if words := _UNDER_LOAD.get(measure_of(name)):
            return f"{words} ({name})"
        return f"{_METHODS[kind]} ({name})" if (kind := name.rpartition("-")[0]) in _METHODS else name

    def span(values: Iterable[object]) -> str:
        return " to ".join(dict.fromkeys(map(str, values)))

    def extremes(column: str) -> list:
        values = [row[column] for row in rows if row[column]]
        return [min(values), max(values)] if values else []

    clocks = [
        f"{name} {span(ends)} MHz" for name in ("core", "memory") if (ends := extremes(f"{name}_clock_mhz"))
    ]
    throttled = sum(bool(row["throttle"]) for row in rows)
    return {
        "Engine": distinct("engine"),
        "Architecture": distinct("arch"),
        "Compiler": distinct("compiler"),
        "Driver": distinct("driver"),
        "Clocks": ", ".join(clocks),
        "Throttled": f"{counted(throttled, 'trial')}: {distinct('throttle')}" * bool(throttled),
        "Timing": distinct("timing_method", method),
        "Checked": distinct("check", lambda name: _CHECKS.get(name, name)),
        "Times are": distinct("origin"),
        "Labels": distinct("label"),
        "When (UTC)": span(f"{moment:%Y-%m-%d %H:%M}" for moment in extremes("timestamp")),
        "Workbench": distinct("workbench_version"),
    }


@functools.lru_cache(maxsize=8)
def _problem_count(graph: str | None) -> int:
    try:
        return len(program_of(Graph.from_json(graph)).workloads) if graph else 0
    except Error:
        return 0


def _cut(text: str, letters: int) -> str:
    return text if len(text) <= letters else f"{text[:letters]} …"
