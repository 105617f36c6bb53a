"""The steps of `wb.tune_model`."""

import copy
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from tqdm.auto import tqdm

from workbench.core.errors import Error
from workbench.core.version import VERSION
from workbench.engines.registry import find_device
from workbench.history.history import History
from workbench.models.aten.nodes import layer_of
from workbench.models.record import UNTUNED, Contender, ModelRecord, PartRecord
from workbench.models.running.backend import compile_with
from workbench.models.running.capture import TRAINING, why_failed
from workbench.models.running.choices import Choices, task_of
from workbench.models.running.marks import marked_axes
from workbench.models.running.state import shapes_in, tensors_in
from workbench.models.running.twin import Router, twin_of
from workbench.models.tuning.contest import Contest, Search
from workbench.models.tuning.example import Example
from workbench.models.tuning.in_place import InPlace
from workbench.models.tuning.lineups import Lineup, Lineups
from workbench.models.tuning.other_sizes import range_searches, records_of
from workbench.models.tuning.recording import Recorder
from workbench.models.tuning.stopwatch import Stopwatch
from workbench.models.tuning.sweeping import Sweeps, compiling_guesses
from workbench.workloads.search_spaces import without_empty

_SOLVERS_TRIED = 2  # the others are fallbacks, which are far slower
_HOST_BOUND = (
    "It wins only in a CUDA graph, as the host cannot launch its kernels fast enough. Outside a capture, "
    "calls like the example run the original's code."
)
_BUSY = (
    "These times are unreliable: other programs kept the CPU busy, which slows PyTorch's threads more than "
    "ours. Tune again when the machine is quiet."
)
_MOST_DRIFT = 2
_IN_PLACE_SHARE = 0.1  # of the time
_OTHER_SIZES_SHARE = 0.5  # if the example has marks
_LEAST_GAIN = 1.01  # a smaller one may be noise


class GaveUp(Exception):
    """The original is kept, for this reason."""


class ModelTuning:
    def __init__(
        self,
        model: torch.nn.Module,
        inputs: Any,
        seconds: float,
        history: History | None,
        progress: bool,
        on_update: Callable[[str, ModelRecord], object] | None,
        stop: threading.Event | None,
    ) -> None:
        self._started, self._seconds = time.monotonic(), seconds
        self._model, self._inputs, self._history = model, inputs, history
        self._progress, self._on_update = progress, on_update
        self._stop = stop or threading.Event()
        places = [each.device for each in (*model.parameters(), *tensors_in(inputs))]
        self._place = next((each for each in places if each.type != "cpu"), torch.device("cpu"))
        self._device = find_device(self._place.type, self._place.index)
        self.record = ModelRecord(
            type(model).__name__, self._device.name, shapes_in(inputs), VERSION, str(torch.__version__)
        )
        varying = list(map(marked_axes, tensors_in(inputs)))
        self.record.varying = varying if any(varying) else None
        self._example_seconds = seconds * (1 - _OTHER_SIZES_SHARE * any(varying))
        self._recorder = Recorder()
        self._contests: list[Contest] = []
        self.is_interrupted = self._is_only_profiled = False

    def run(self) -> torch.nn.Module:
        """The model that won."""
        gpus = [] if self._place.type == "cpu" else [self._place]
        bar_format = "{desc} {bar} {n:.0f}/{total:.0f} s"
        self._bar = tqdm(total=self._seconds, disable=not self._progress, bar_format=bar_format)
        with self._bar, torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(gpus):
            try:
                self._tune()
            except KeyboardInterrupt:
                self._stop.set()
                self._keep("original", "It was stopped before the model was checked.")
            except GaveUp as reason:
                self._keep("original", str(reason))
            self._bar.n = self._bar.total
            self._bar.set_description_str(f"{self.record.name}: done")
        self.is_interrupted = self._stop.is_set()
        if self.is_interrupted and self._history:
            self.record.notes.append("The same call goes on from the trials that are in the history.")
        self._recorder.samples.clear()
        if self._history and self.record.timings:
            self.record.store(self._history.folder)
        return self._model if self.record.chosen == "original" else self._twin

    def profile(self) -> ModelRecord:
        """Only the first steps, which give PyTorch's time for each part."""
        self._is_only_profiled = True
        self.run()
        return self.record

    def _tune(self) -> None:
        self._say("capturing")
        self._example = Example(self._model, self._inputs)
        self._capture()
        compile_seconds = time.monotonic() - self._started
        self._stopwatch = Stopwatch(self._device, self._place)
        self._time_pytorch()
        if self._is_only_profiled:
            return self._note_unsteady()
        self._say("tuning", may_stop=True)
        # What is left to do afterwards is mostly a smaller compile of the same model.
        left = self._example_seconds - (time.monotonic() - self._started) - compile_seconds / 2
        deadline = time.monotonic() + left - _IN_PLACE_SHARE * self._example_seconds
        # However long PyTorch took to compile, the call must not end with nothing tried.
        self._sweep(self._contests, deadline, first_guesses_by=time.monotonic() + self._seconds)
        first_times = {each.key: each.record.pytorch_us for each in self._contests}
        for contest in self._contests:
            if contest.winner:
                self._say(f"racing {contest.record.layers[0]}")
                contest.settle(self._stopwatch)
            elif contest.record.reason == UNTUNED:
                why = "It was stopped" if self._stop.is_set() else "The time ran out"
                contest.record.reason = f"{why} before its turn."
        self._race_models()
        self._note_unsteady(first_times)
        if self.record.varying and self.record.chosen != "original" and not self._stop.is_set():
            if self.record.chosen == "tuned":
                self._tune_other_sizes(compile_seconds)
            self._compile_other_sizes()

    def _tune_other_sizes(self, compile_seconds: float) -> None:
        self._say("capturing other sizes")
        try:
            searches, reasons = range_searches(self._model, self._example, self._choices, _SOLVERS_TRIED)
        except Exception as error:  # PyTorch may fail in any way, as when the model fixes a marked size
            self.record.notes.append(f"Only the example's sizes were tuned. {why_failed(error)}")
            return
        self.record.notes += [
            f"At other sizes PyTorch runs {count} more of its parts. {why}"
            for why, count in Counter(reasons).items()
        ]
        deadline = self._started + self._seconds - compile_seconds / 2
        self._sweep(
            searches, deadline, first_guesses_by=time.monotonic() + _OTHER_SIZES_SHARE * self._seconds
        )
        self.record.ranges = records_of(searches)

    def _compile_other_sizes(self) -> None:
        self._say("compiling the model for other sizes")
        self._router.is_general = True
        try:
            results = self._example.results_of(self._twin)
            fault = self._lineups.fault_in(results)
        except Exception as error:  # PyTorch may fail in any way
            fault = why_failed(error)
        self._router.is_general = False
        if fault:
            raise GaveUp(f"The model for other sizes failed its check: {fault}.")

    def _note_unsteady(self, first_times: Mapping[str, float | None] | None = None) -> None:
        """A race times PyTorch's side a second time, which shows whether other work disturbed the two."""
        pairs = (((first_times or {}).get(each.problem or ""), each.pytorch_us) for each in self.record.parts)
        change = max((max(a / b, b / a) for a, b in pairs if a and b), default=1)
        if self._stopwatch.was_host_busy:
            self.record.notes.append(_BUSY)
        elif change > _MOST_DRIFT:
            self.record.notes.append(
                f"These times are unreliable: PyTorch's own for one part changed {change:.1f}-fold between "
                "two timings. Tune again when the machine is quiet."
            )

    def _capture(self) -> None:
        recorder = self._recorder
        self._choices = Choices(self._history.folder if self._history else None, self.record)
        backend = partial(compile_with, self._choices)
        self._router = Router(type(self._model), self.record.inputs, recorder, backend, self.record.varying)
        self._twin = twin_of(self._model, self._router)
        try:
            self._example.results_of(self._twin)
            self._list_parts()
            self._lineups = Lineups(self._twin, recorder.switches, self._example)
        except Exception as error:  # PyTorch may fail in any way
            raise GaveUp(f"torch.compile failed on this model. {why_failed(error)}") from error
        finally:
            recorder.later = backend
        if TRAINING in recorder.refusals:
            raise GaveUp(TRAINING)
        if not recorder.switches and not recorder.refusals:
            raise GaveUp("torch.compile captured no graph of this model.")
        self.record.notes += [
            f"PyTorch runs a whole graph. {each}" for each in dict.fromkeys(recorder.refusals)
        ]
        if (count := len(recorder.switches) + len(recorder.refusals)) > 1:
            self.record.notes.append(
                f"Graph breaks cut it into {count} graphs. torch._dynamo.explain says where."
            )
        if fault := self._lineups.fault_in(self._lineups.inductors_results):
            raise GaveUp(f"It cannot be checked, as torch.compile alone disagrees with it: {fault}.")

    def _list_parts(self) -> None:
        records: dict[Any, PartRecord] = {}
        for switch in self._recorder.switches:
            found: list[tuple[Any, Any, PartRecord]] = [
                (part.key, part.nodes[0], PartRecord(part.operation, [], problem=part.key))
                for part in switch.capture.parts
            ]
            found += [
                ((node.target, why), node, PartRecord(str(node.target), [], reason=why))
                for node, why in switch.capture.left.items()
            ]
            for key, node, first in found:
                record = records.setdefault(key, first)
                record.calls += switch.calls
                record.layers.append(layer_of(node) or node.name)
        self.record.parts = list(records.values())
        for key, sample in self._recorder.samples.items():
            try:
                task = task_of(sample.part)
                task = replace(task, search_spaces=without_empty(task.search_spaces[:_SOLVERS_TRIED]))
            except Error as error:
                records[key].reason = str(error)
            else:
                self._contests.append(Contest(sample, task, records[key]))

    def _time_pytorch(self) -> None:
        """The largest parts go first, since a model may have more than Inductor can compile in the time."""
        waiting = sorted(self._contests, key=lambda each: -each.work)
        deadline = math.inf if self._is_only_profiled else time.monotonic() + self._seconds
        self._contests = []
        with compiling_guesses([] if self._is_only_profiled else waiting):
            for contest in waiting:
                if self._contests and time.monotonic() > deadline:
                    contest.record.reason = "The time ran out before its turn."
                    continue
                self._say(f"compiling PyTorch's {contest.record.layers[0]}", may_stop=True)
                try:
                    contest.pytorchs  # noqa: B018
                except Exception as error:  # PyTorch may fail in any way
                    contest.record.reason = f"PyTorch cannot run it alone, for a race. {why_failed(error)}"
                else:
                    self._contests.append(contest)
        for contest in self._contests:
            self._say(f"timing PyTorch's {contest.record.layers[0]}", may_stop=True)
            contest.time_pytorch(self._stopwatch)

    def _sweep(self, searches: Sequence[Search], deadline: float, first_guesses_by: float) -> None:
        def on_trial(search: Search) -> None:
            self._say(f"tuning {search.record.layers[0]}")

        if searches:
            sweeps = Sweeps(self._history or False, self.record.name, self._stop, on_trial)
            sweeps.first_guesses(searches, first_guesses_by)
            sweeps.search(searches, deadline)

    def _race_models(self) -> None:
        lineup, fault = self._best_lineup()
        self._contests.clear()  # and with them the samples' memory
        self._recorder.samples.clear()
        names: list[Contender] = ["original", "inductor", "tuned"]
        self._say("timing the whole model")
        models: dict[Contender, Any] = {"original": self._model, "inductor": self._lineups.model(Lineup())}
        if lineup.decisions:
            models["tuned"] = self._lineups.model(lineup)
        self.record.timings = self._stopwatch.models(models, self._example)
        times = self.record.times_us

        def wins(name: Contender) -> bool:
            rivals = names[: names.index(name)]
            return name in times and all(times[name] * _LEAST_GAIN < times[rival] for rival in rivals)

        self._lineups.install(lineup if wins("tuned") else Lineup())
        if wins("tuned"):
            self._keep("tuned", None)
        else:
            loss = "The model as a whole was not faster with our kernels." if "tuned" in times else fault
            self._keep("inductor" if wins("inductor") else "original", loss)
        if self.record.is_timed_in_graphs and not self.record.timings[0].graph_us:
            self.record.notes.append("A CUDA graph cannot capture the original, so its time is as called.")
        if self.record.is_host_bound:
            self._router.is_host_bound = True
            self.record.notes.append(_HOST_BOUND)

    def _best_lineup(self) -> tuple[Lineup, str | None]:
        """With why the parts' winners cannot be used, if so."""
        self._say("compiling the tuned model")
        raced = [each for each in self._contests if each.winner and each.gain]
        winners = {
            each.key: each.winner for each in raced if each.winner and each.record.runs_on == "workbench"
        }
        try:
            lineup = self._lineups.build(winners) if winners else Lineup()
        except Error as error:
            return Lineup(), str(error)
        deadline = max(
            self._started + self._example_seconds, time.monotonic() + _IN_PLACE_SHARE * self._example_seconds
        )

        def may_try(what: str) -> bool:
            if has_time := time.monotonic() < deadline and not self._stop.is_set():
                self._say(f"trying {what} in place")
            return has_time

        return InPlace(self._lineups, self._stopwatch, self._example, raced, may_try).improved(lineup), None

    def _keep(self, name: Contender, loss: str | None) -> None:
        self.record.chosen = name
        if loss:
            self.record.notes.append(loss)
            for part in self.record.parts:
                if part.runs_on == "workbench" or (
                    name == "original" and not self.record.timings and part.problem
                ):
                    part.runs_on, part.reason = "pytorch", loss

    def _say(self, stage: str, *, may_stop: bool = False) -> None:
        if may_stop and self._stop.is_set():
            raise KeyboardInterrupt
        elapsed = time.monotonic() - self._started
        self._bar.total = max(self._seconds, elapsed)
        self._bar.set_description_str(f"{self.record.name}: {stage}", refresh=False)
        self._bar.update(elapsed - self._bar.n)
        if self._on_update:
            self._on_update(stage, copy.deepcopy(self.record))
