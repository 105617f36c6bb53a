"""`workbench qualify`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli.history import HistoryOption

if TYPE_CHECKING:
    from workbench.batches.verdicts import Collection, Verdict

# A config that is too large for the card is only refused. These statuses mean a fault in a kernel.
_FAULTS = ("wrong", "crashed", "timeout", "compile_error")


def qualify(
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="An .html file, or .md for a summary.")
    ] = "qualify.html",
    batch_file: Annotated[
        str | None, typer.Option("--batch-file", "-b", metavar="FILE", help="Problems in place of the suite.")
    ] = None,
    engine: Annotated[str, typer.Option(help="cuda (or gpu) or cpu.")] = "cuda",
    device: Annotated[int | None, typer.Option(help="The GPU's index.")] = None,
    budget: Annotated[int, typer.Option(help="Configs for each problem.")] = 24,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the last such run.")] = False,
    history: HistoryOption = None,
) -> None:
    """Check the kernels on this card, race them against the vendor's library, and write a report.

    Exits 1 if any config failed its check, and 130 after Ctrl-C.
    """
    from workbench.batches.collecting import collect
    from workbench.batches.qualifying import suite_for
    from workbench.engines.registry import find_device
    from workbench.reports.report import report, report_path

    path, target = report_path(output), find_device(engine, device)
    print(f"Qualifying {target.name} ({target.arch}, {target.compiler}).", flush=True)
    result = collect(
        suite_for(target) if batch_file is None else Path(batch_file),
        engine=engine,
        device=device,
        name="qualify",
        tune=True,
        budget=budget,
        baseline=True,
        resume=resume,
        history=history,
        progress=False,
        on_result=lambda verdict: print(_line(verdict), flush=True),
    )
    faults = _print_findings(result)
    if result.rows:
        print(f"Wrote {report(result, path, title=f'Kernels on {target.name}')}")
    if result.interrupted:
        print("Stopped early. The same command with --resume continues.", file=sys.stderr)
    raise typer.Exit(130 if result.interrupted else 1 if faults or result.has_failed else 0)


def _line(verdict: Verdict) -> str:
    from workbench.core.units import format_time

    if verdict.time_us is None:
        return f"{verdict.name:<16} {verdict.status} {verdict.reason or ''}"
    race = (
        f"{verdict.baseline_us / verdict.time_us:.0%} of {verdict.baseline}"
        if verdict.baseline_us
        else verdict.baseline or "no baseline"
    )
    return f"{verdict.name:<16} {verdict.solver:<12} {format_time(verdict.time_us):>10}  {race}"


def _print_findings(result: Collection) -> int:
    """How many configs had a fault. Any counts, even if another config of its problem passed."""
    from statistics import geometric_mean

    from workbench.history.text import counted

    ours = [row for row in result.rows if not row["is_baseline"]]
    faults = [row for row in ours if row["status"] in _FAULTS]
    for row in faults:
        print(f"{row['status']}: {row['problem_name']}, {row['config']}: {row['message']}")
    for note in result.notes:
        print(note)
    passed = sum(row["status"] == "ok" for row in ours)
    print(f"{counted(passed, 'config')} passed the check, and {len(faults)} failed.")
    if ratios := [v.baseline_us / v.time_us for v in result.verdicts if v.baseline_us and v.time_us]:
        raced = counted(len(ratios), "problem")
        print(f"Geometric mean of the baseline's time over ours: {geometric_mean(ratios):.2f}, on {raced}.")
    return len(faults)
