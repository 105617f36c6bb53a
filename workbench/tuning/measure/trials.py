"""Checks and times candidates, inside the measuring process. docs/timing.md gives the method."""

import itertools
import random
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

from workbench.core.errors import Unsupported
from workbench.core.units import round_up
from workbench.engines.base import POWER_CAP, Clock, Engine, Launch, Meter
from workbench.engines.registry import get_backend
from workbench.engines.sources import Binary
from workbench.engines.traits import Timing
from workbench.history.analysis.host_time import host_time_note
from workbench.solvers.implementation import Implementation, Invocation
from workbench.tuning.measure import sampling, warming
from workbench.tuning.measure.baseline_race import fastest
from workbench.tuning.measure.energy import TickWatcher, check_meter
from workbench.tuning.measure.jobs import Assignment, Candidate, Outcome
from workbench.tuning.measure.sustained import CONTENDER, FINALIST, FIRST_FINALIST, GLANCE, Load, Reading
from workbench.tuning.measure.turns import Restoring, Turn, turn_of
from workbench.workloads.bench import Bench, Overrun, Slot, Wrong

_SAMPLING_SECONDS = 0.25
_RETIMING_SECONDS = 3.0
# A hot sample repeats a short kernel until it is this long, so that the clock's own cost does not count.
_HOT_SAMPLE_US = 500
_MOST_REPEATS = 256
_HOST_COST_CALLS = 5
# torch.compile records its CUDA graph in the second call, and replays it from the third.
_FIRST_CALLS = 3
_LONGEST_CALIBRATED_SECONDS = 0.1
_LEAST_REST_US = 100  # the gap between two samples is as long


@dataclass
class _LoadedCandidate:
    invocation: Invocation
    bench: Bench
    engine: Engine  # with the candidate's busy wait
    clock: Clock
    is_fused: bool
    workspace: Slot | None = None
    # Set by the check.
    run_seconds: float = 0.0
    max_error: float = 0.0
    overwrites: Sequence[Slot] = ()
    # What a sample runs: `repeats` launches.
    timed: Launch | None = None
    repeats: int = 1
    samples: list[float] = field(default_factory=list)


class Trials:
    def __init__(self, meter: Meter, assignment: Assignment, bench: Bench | None = None) -> None:
        """`bench` is an earlier sweep's, of the same problem and data."""
        self._meter, self._assignment = meter, assignment
        check_meter(assignment.objective, meter.engine.device)
        self._has_hit_power_cap = False
        self._selected: dict[str, Implementation] = {}  # by builder
        self.bench = bench or assignment.workload.open_bench(meter)

    def select(self, candidate: Candidate) -> None:
        """Races the alternatives of an implementation that has them, and keeps the winner for its trials."""
        engine, implementation = self._engine_for(candidate), self._build(candidate)
        bench = self.bench.for_config(candidate.config)

        def race(tiers: Iterable[Sequence[Invocation]]) -> list[Invocation]:
            is_fused = implementation.is_fused
            passed = self._first_passing(
                [_LoadedCandidate(each, bench, engine, each.clock(self._meter), is_fused) for each in tier]
                for tier in tiers
            )
            for loaded in passed:
                self._warm_up(loaded)
            winner = fastest(passed, self._time)
            return [loaded.invocation for loaded in sorted(passed, key=lambda each: each is not winner)]

        bench.restore()
        self._selected[candidate.builder] = implementation.select(engine, bench.params, race)

    def call_first(self, candidate: Candidate) -> None:
        """Gets a function's compiling and tuning done, so that no trial is charged for it."""
        if candidate.has_alternatives:
            self.select(candidate)
        loaded = self._load(candidate, ())
        for _ in range(_FIRST_CALLS):
            loaded.bench.restore()
            started = time.monotonic()
            self._run(loaded)
            if time.monotonic() - started > self._assignment.timeout / 4:
                break

    def adopt_reference_config(self, candidate: Candidate, binaries: Sequence[Binary]) -> None:
        loaded = self._load(candidate, binaries)
        self._run_afresh(loaded)
        loaded.bench.expect_current_outputs()

    def measure(
        self, candidate: Candidate, binaries: Sequence[Binary], leader: float | None, *, is_reference: bool
    ) -> Outcome:
        """`leader` is the value to beat, if a config that cannot may be dropped early."""
        started, loaded = time.monotonic(), self._load(candidate, binaries)
        self._check(loaded, is_reference)
        self._warm_up(loaded)
        objective, deadline = self._assignment.objective, started + self._assignment.timeout / 4
        # The main kernel outweighs the copies before it, and the sum of its parts after it.
        main = max((function.resources() for function in loaded.invocation.functions), key=_heft, default={})

        def cannot_win(figures: Outcome) -> bool:
            row = {**candidate.columns, **main, **figures}
            return leader is not None and not objective.could_reach(row, leader, sampling.LOSER_RATIO)

        sample = self._sample_under_load if objective.is_back_to_back else self._sample_at_rest
        figures = sample(loaded, cannot_win, deadline)
        conditions = self._meter.conditions()
        self._has_hit_power_cap |= POWER_CAP in conditions.get("throttle", "")
        # A race, or state kept between launches, may show only now.
        loaded.bench.receive(loaded.invocation.publish())
        self._compare(loaded)
        outcome = {"status": "ok", "max_error": loaded.max_error, **figures}
        if time.monotonic() < deadline:
            is_brief = figures["sampling"] == "loser" or (self._has_hit_power_cap and leader is not None)
            outcome |= self._host_cost(loaded, 1 if is_brief else _HOST_COST_CALLS)
        outcome |= conditions | main | loaded.invocation.columns | loaded.clock.columns()
        notes = [host_time_note(outcome), _restoring_note(loaded) * objective.is_back_to_back]
        return outcome | ({"message": " ".join(filter(None, notes))} if any(notes) else {})

    def retime(self, finalists: Sequence[tuple[Candidate, Sequence[Binary]]]) -> list[Outcome]:
        """Times them in turns, so that all see the same drift of clocks and temperature."""
        candidates = [self._load(*finalist) for finalist in finalists]
        for loaded in candidates:
            self._check(loaded, is_reference=False)
            self._warm_up(loaded)
        if self._assignment.objective.is_back_to_back:
            return self._retime_under_load(candidates)
        deadline = time.monotonic() + min(_RETIMING_SECONDS, self._assignment.timeout / 4)
        # On an H100 about every fourth sample is 1 µs slow. In a fixed order, one candidate may get them all.
        order = random.Random(0)
        for turn in range(sampling.RETIMING_ROUNDS):
            if turn >= sampling.FEWEST and time.monotonic() > deadline:
                break
            for loaded in order.sample(candidates, len(candidates)):
                # The CPU's threads keep the last busy wait that they were given, which was another's.
                loaded.engine.run(lambda: None, self._meter.stream)
                loaded.samples.append(self._time(loaded))
        conditions = self._meter.conditions()
        return [
            {"status": "ok"} | sampling.summarise(e.samples, "final") | conditions | e.invocation.columns
            for e in candidates
        ]

    def observe(self, candidate: Candidate, binaries: Sequence[Binary]) -> None:
        """Checks it, and launches it once more for a profiler to count. It times nothing."""
        if candidate.compiles_when_called:
            self.call_first(candidate)
        elif candidate.has_alternatives:
            self.select(candidate)
        loaded = self._load(candidate, binaries)
        self._check(loaded, self._assignment.workload.needs_reference_config)
        self._restore(loaded)
        with self._meter.counting():
            loaded.clock.run(loaded.engine, loaded.invocation.launch)

    def is_sound(self) -> bool:
        """Whether a candidate that stopped halfway left the bench fit for the next. A fault raises."""
        self._meter.call_clock().run(self._meter.engine, lambda: None)
        for slot in self.bench.slots:
            slot.check_guards()
        return self.bench.is_intact()

    def _sample_at_rest(
        self, loaded: _LoadedCandidate, cannot_win: Callable[[Outcome], bool], deadline: float
    ) -> Outcome:
        began, reason = time.monotonic(), None
        while reason is None:
            loaded.samples.append(self._time(loaded, then_rest=self._has_hit_power_cap))
            now = time.monotonic()
            has_enough = len(loaded.samples) >= sampling.FEWEST_STABLE and now - began > _SAMPLING_SECONDS
            reason = sampling.why_stop(
                loaded.samples, lambda fastest: cannot_win({"time_us": fastest}), has_enough or now > deadline
            )
        return sampling.summarise(loaded.samples, reason)

    def _sample_under_load(
        self, loaded: _LoadedCandidate, cannot_win: Callable[[Outcome], bool], deadline: float
    ) -> Outcome:
        """A glance drops a loser, so only a config that could win waits for the device to settle."""
        with self._loading(loaded, self._turn_of(loaded), deadline) as load:
            glance = load.take(GLANCE).columns("loser", self._timing)
            if cannot_win(glance | {"time_us": min(glance["samples_us"])}):
                return glance
            reading = load.take(CONTENDER)
        return reading.columns("limit" if load.was_cut_short else "stable", self._timing)

    def _retime_under_load(self, candidates: Sequence[_LoadedCandidate]) -> list[Outcome]:
        """Each runs twice, the second time in reverse order, so that a warming device favours none."""
        turns, numbers = [self._turn_of(loaded) for loaded in candidates], range(len(candidates))
        readings: list[list[Reading]] = [[] for _ in numbers]
        conditions, stage = {}, FIRST_FINALIST
        for number, visits in itertools.groupby((*numbers, *reversed(numbers))):
            deadline = time.monotonic() + self._assignment.timeout / 4
            with self._loading(candidates[number], turns[number], deadline) as load:
                readings[number] += [load.take(stage) for _ in visits]
                conditions[number], stage = self._meter.conditions(), FINALIST
        figures = [Reading.joined(each).columns("final", self._timing) for each in readings]
        return [
            {"status": "ok"} | figures[number] | conditions[number] | loaded.invocation.columns
            for number, loaded in enumerate(candidates)
        ]

    @property
    def _timing(self) -> Timing:
        return get_backend(self._meter.engine.device.engine).timing

    @contextmanager
    def _loading(self, loaded: _LoadedCandidate, turn: Callable[[], Turn], deadline: float) -> Iterator[Load]:
        device = self._meter.engine.device
        reads_energy = self._assignment.objective.reads_energy and loaded.clock.is_on_device
        watcher = TickWatcher(get_backend(device.engine).energy_counter(device)) if reads_energy else None
        with watcher or nullcontext():
            yield Load(turn, watcher, self._timing.load_period_s, deadline)
        self._meter.busy_at = time.monotonic()

    def _turn_of(self, loaded: _LoadedCandidate) -> Callable[[], Turn]:
        def time_alone() -> float:
            return self._time(loaded, then_rest=False)

        def prepare() -> None:
            # The CPU's threads keep the last busy wait that they were given, which may be another's.
            loaded.engine.run(loaded.invocation.reset, self._meter.stream)

        time_alone()  # a function's clock learns from this whether it waits for the device
        self._restore(loaded)
        restoring = Restoring(partial(self._restore, loaded), time_alone) if loaded.overwrites else None
        return turn_of(loaded.clock, loaded.invocation.launch, prepare, restoring)

    def _engine_for(self, candidate: Candidate) -> Engine:
        return self._meter.engine.with_busy_wait(candidate.busy_wait_us)

    def _build(self, candidate: Candidate) -> Implementation:
        build = self._assignment.builders[candidate.builder]
        return candidate.implementation or build(self._meter.engine.device, candidate.config)

    def _load(self, candidate: Candidate, binaries: Sequence[Binary]) -> _LoadedCandidate:
        implementation = self._selected.get(candidate.builder) or self._build(candidate)
        # Prepacked constants follow the workspace, inside its guards.
        kept_at = round_up(implementation.workspace_size, 256 if implementation.prepacked_size else 1)
        size = kept_at + implementation.prepacked_size
        workspace = Slot(self._meter, "the workspace", size, is_written=True) if size else None
        base = workspace.buffer.pointer if workspace else 0
        bench = self.bench.for_config(candidate.config)
        params = replace(bench.params, workspace=base, prepacked=base + kept_at)
        invocation = implementation.bind(self._meter.engine, binaries, params)
        engine = self._engine_for(candidate)
        clock = invocation.clock(self._meter)
        return _LoadedCandidate(invocation, bench, engine, clock, implementation.is_fused, workspace)

    def _first_passing(self, tiers: Iterable[Sequence[_LoadedCandidate]]) -> list[_LoadedCandidate]:
        """Those that pass the check, of the first tier where any does. If none does, the last failure."""
        failures: list[Exception] = []
        for tier in tiers:
            passed = []
            for loaded in tier:
                try:
                    self._check(loaded, is_reference=False)
                except Overrun:
                    raise
                except (Wrong, Unsupported, RuntimeError) as failure:  # PyTorch refuses by a RuntimeError
                    failures.append(failure)
                else:
                    passed.append(loaded)
            if passed:
                return passed
        raise failures[-1]

    def _run(self, loaded: _LoadedCandidate) -> None:
        loaded.invocation.reset()
        loaded.clock.run(loaded.engine, loaded.invocation.launch)

    def _run_afresh(self, loaded: _LoadedCandidate) -> None:
        loaded.bench.restore()
        if loaded.workspace:
            loaded.workspace.restore()
        for launch in loaded.invocation.prepack:
            launch()
        started = time.monotonic()
        with loaded.invocation.checking(self._meter):
            self._run(loaded)
        loaded.run_seconds = time.monotonic() - started
        loaded.bench.receive(loaded.invocation.publish())

    def _check(self, loaded: _LoadedCandidate, is_reference: bool) -> None:
        if loaded.is_fused:  # a library is held only to the inputs that it is timed on
            loaded.bench.stress(lambda: self._check_once(loaded, is_reference=False))
        self._check_once(loaded, is_reference)

    def _check_once(self, loaded: _LoadedCandidate, is_reference: bool) -> None:
        self._run_afresh(loaded)
        if is_reference:
            loaded.bench.expect_current_outputs()
        loaded.max_error = self._compare(loaded)
        loaded.overwrites = [slot for slot in loaded.bench.in_place if slot.has_changed()]

    def _compare(self, loaded: _LoadedCandidate) -> float:
        return loaded.bench.check(loaded.workspace, is_fused=loaded.is_fused)

    def _warm_up(self, loaded: _LoadedCandidate) -> None:
        """The check has run the kernel once, so only an idle device or a hot sample needs more."""
        was_idle = time.monotonic() - self._meter.busy_at > warming.IDLE_SECONDS
        is_cold = was_idle and not self._meter.is_at_full_speed()
        if is_cold and loaded.run_seconds < warming.MOST_SECONDS / 4:  # a longer run has warmed it already
            limit_s = min(warming.MOST_SECONDS, self._assignment.timeout / 10)
            warming.warm(lambda: self._time(loaded), self._timing.wake_s, limit_s)
        if loaded.run_seconds < _LONGEST_CALIBRATED_SECONDS:
            loaded.clock.calibrate(lambda: self._time(loaded))
        # A kernel that overwrites its input must get it back between launches, so it cannot be repeated.
        if not (self._assignment.is_cold or self._assignment.objective.is_back_to_back or loaded.overwrites):
            once = max(loaded.clock.time_us(loaded.invocation.launch), 1)
            loaded.repeats = int(min(max(_HOT_SAMPLE_US / once, 1), _MOST_REPEATS))
            if loaded.repeats > 1:
                loaded.timed = loaded.clock.repeated(loaded.invocation.launch, loaded.repeats)

    def _restore(self, loaded: _LoadedCandidate) -> None:
        for slot in loaded.overwrites:
            slot.restore()
        loaded.invocation.reset()

    def _time(self, loaded: _LoadedCandidate, *, then_rest: bool = True) -> float:
        self._restore(loaded)
        buffers = [*(slot.buffer for slot in loaded.bench.slots), *loaded.invocation.prepared]
        busy_us = loaded.clock.time_us(
            loaded.timed or loaded.invocation.launch, buffers * self._assignment.is_cold
        )
        self._meter.busy_at = time.monotonic()
        if then_rest and busy_us > _LEAST_REST_US:
            self._meter.rest(busy_us)
        return busy_us / loaded.repeats

    def _host_cost(self, loaded: _LoadedCandidate, calls: int) -> Outcome:
        restore = partial(self._restore, loaded)
        costs = [
            loaded.clock.host_cost(loaded.engine, loaded.invocation.launch, restore) for _ in range(calls)
        ]
        return {column: statistics.median(cost[column] for cost in costs) for column in costs[0]}


def _restoring_note(loaded: _LoadedCandidate) -> str:
    names = ", ".join(slot.name for slot in loaded.overwrites)
    return names and (
        f"The load includes restoring {names} before each launch, which makes its figures less certain. "
        "Name in `outputs` any array that is only written."
    )


def _heft(resources: Outcome) -> tuple[int, int]:
    return resources.get("shared_bytes", 0), resources.get("registers", 0) * resources.get("threads", 0)
