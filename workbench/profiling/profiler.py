"""`wb.profile` and `wb.profiles`."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, overload

from workbench.core.cautions import warn
from workbench.core.errors import Error, positive_number
from workbench.history.history import History
from workbench.history.store import parts
from workbench.history.store.lookup import latest_trials
from workbench.history.store.profile_files import PROFILE_FILES, add_profiles, profile_name
from workbench.profiling import counting
from workbench.profiling.diagnosis import findings_of
from workbench.profiling.knobs import block_count, knobs_by_topic
from workbench.profiling.lines import with_places
from workbench.profiling.ncu import NoCounters, find_ncu
from workbench.profiling.profile import Profile, SideBySide, check_pairs
from workbench.profiling.record import Counters, ProfileRecord, newest_of, parse_profiles, without_superseded
from workbench.profiling.subjects import CannotLaunch, Subject, subjects_of
from workbench.profiling.target import Job
from workbench.solvers.settings import solver_config
from workbench.workloads.registry import is_tunable

_RESOURCES = ("registers", "spill_bytes", "shared_bytes", "threads", "occupancy")
_MOST_IN_A_PROCESS = 8
NOT_PROFILED = "It has not been profiled. wb.profile does that, on the GPU that it was measured on."


@overload
def profile(plan_or_trial: Any, other: None = None, **options: Any) -> Profile: ...
@overload
def profile(plan_or_trial: Any, other: Any, **options: Any) -> SideBySide: ...
def profile(  # type: ignore[misc]
    plan_or_trial: Any,
    other: Any = None,
    *,
    subject: Any = None,
    history: Any = None,
    device: int | None = None,
    measure: bool = True,
    timeout: float = 120,
    stop: threading.Event | None = None,
) -> Profile | SideBySide:
    """Reads a config's hardware counters through Nsight Compute, stores them, and says what limits it.

    It takes a plan, a sweep's result, or a trial's row or id, and sets a second one beside the first. Where
    the counters cannot be read, or with `measure=False`, it gives the stored profile, or else what the
    compiler's figures show. docs/profiling.md has every option.
    """
    timeout = positive_number("timeout", timeout)
    if measure not in (True, False):
        raise Error(f"measure must be True or False, not {measure!r}.")
    if not (subject is None or is_tunable(subject)):
        raise Error(f"subject is the wb.Kernel, wb.Function or wb.Graph that was swept, not {subject!r}.")
    if other is None and isinstance(plan_or_trial, list | tuple) and not hasattr(plan_or_trial, "trial_id"):
        if len(plan_or_trial) != 2:
            raise Error(f"Two trials can be set side by side, and this list has {len(plan_or_trial)}.")
        plan_or_trial, other = plan_or_trial
    sides = [subjects_of(each, history) for each in [plan_or_trial, *([] if other is None else [other])]]
    check_pairs(len(sides[0]), len(sides[-1]))
    subjects = [each for side in sides for each in side]
    for each in subjects:
        if (status := each.row["status"]) not in (None, "ok"):
            raise Error(
                f"Only a trial that passed can be profiled. This one is {status}: {each.row['message']}"
            )
    fresh = measure_all(subjects, subject, device, timeout, stop or threading.Event()) if measure else {}
    made = [
        Profile([fresh.get(each) or recall(each) for each in side], [n for each in side for n in each.notes])
        for side in sides
    ]
    return made[0] if other is None else made[0].compare(made[1])


def profiles(history: Any = None) -> list[Profile]:
    """The newest stored profile of each config, oldest first. `history` may be a report."""
    store = History(history)
    return [Profile([record]) for record in without_superseded(stored_records(store))]


def stored_records(history: History | None) -> list[ProfileRecord]:
    return list(parse_profiles(PROFILE_FILES.read_all(history.folder)).values()) if history else []


def recall(subject: Subject) -> ProfileRecord:
    """Its stored profile, or else a record of the compiler's figures. It adds a note that says which."""
    row = subject.row
    if not subject.has_counters:
        subject.notes.append(
            f"This config is for the {row['engine'] or 'unknown'} engine, and Nsight Compute reads only "
            f"NVIDIA GPUs, so it has no counters. wb.plots.limits sets a sweep's "
            "winner against the device's roofs."
        )
    elif stored := newest_of(stored_records(subject.history), row):
        subject.notes += ["This is its stored profile."] * bool(subject.notes)
        return stored
    elif not subject.notes:
        subject.notes.append(NOT_PROFILED)
    return _record(subject)


def measure_all(
    subjects: Sequence[Subject], given: Any, device: int | None, timeout: float, stop: threading.Event
) -> dict[Subject, ProfileRecord]:
    ready, records = [], {}
    for each in filter(lambda subject: subject.has_counters, subjects):
        try:
            launchable = each.find_launchable(given, device)
            find_ncu()
            ready.append((each, launchable.job()))
        except (CannotLaunch, NoCounters) as reason:
            each.notes.append(f"No counters could be read now. {reason}")
    for batch in _batches(ready):
        try:
            counted = counting.count([job for _, job in batch], timeout, stop)
        except NoCounters as reason:
            for each, _ in ready:
                each.notes += [f"No counters could be read now. {reason}"] * (each not in records)
            break
        for (each, job), launches in zip(batch, counted, strict=True):
            made = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC" if launches else None
            records[each] = replace(_record(each.as_launched()), launches=launches, made=made)
            if each.launchable and each.launchable.cuda_source and findings_of(records[each]):
                placed = [with_places(one, job.candidate.kernels, job.device) for one in launches]
                records[each] = replace(records[each], launches=placed)
            if each.changes:
                each.notes.append(
                    f"Since that trial, {' and '.join(each.changes)} changed. This is of today's."
                )
            if len(launches) >= counting.MOST_LAUNCHES:
                each.notes.append(f"Only its first {len(launches)} launches were profiled.")
            if launches:
                _store(records[each], each)
            else:
                each.notes.append("It launched no kernel, so there was nothing to count.")
    return records


def _batches(ready: Sequence[tuple[Subject, Job]]) -> Iterator[list[tuple[Subject, Job]]]:
    """Starting ncu takes longer than profiling a kernel."""
    batch: list[tuple[Subject, Job]] = []
    for subject, job in ready:
        if batch and (len(batch) == _MOST_IN_A_PROCESS or not counting.can_share_a_process(batch[0][1], job)):
            yield batch
            batch = []
        batch.append((subject, job))
    yield from [batch] * bool(batch)


def _store(record: ProfileRecord, subject: Subject) -> None:
    if subject.history:
        text = record.to_json()
        try:
            parts.prepare(subject.history.writable_folder())
            add_profiles(subject.history.folder, {profile_name(text): text})
        except Error as error:
            warn(f"The profile was not stored. {error}")


def _record(subject: Subject) -> ProfileRecord:
    """All of a record but its counters."""
    row, launchable = (
        subject.row,
        subject.launchable if subject.has_counters and not subject.changes else None,
    )
    problem, device, solver = (str(row[name]) for name in ("problem", "device", "solver"))
    resources = Counters({name: row[name] for name in _RESOURCES if row[name] is not None})
    config, code, space = solver_config(row), "", None
    if launchable and launchable.solution:
        space, code = launchable.search_space, launchable.cuda_source
        blocks = block_count(launchable.solution.geometry)
        resources |= {"blocks": blocks, "multiprocessors": space.device.sm_count} if blocks else {}
        if binaries := launchable.job().binaries:
            for name in ("registers", "spill_bytes"):
                resources[name] = max(resources[name], *(getattr(each, name) or 0 for each in binaries))
    trials = latest_trials(subject.history.folder, problem, device) if subject.history else []
    alike = [each for each in trials if each["source_hash"] == row["source_hash"]]
    return ProfileRecord(
        problem,
        device,
        solver,
        config,
        resources=resources,
        knobs=knobs_by_topic(config, solver, code, space, alike),
        trial_id=row["trial_id"],
        fingerprint=row["fingerprint"],
        data_hash=row["data_hash"],
        trial_time_us=row["time_us"],
        timing_method=row["timing_method"],
    )
