"""Times parts and whole models in this process, in shuffled turns."""

import contextlib
import ctypes
import hashlib
import random
import statistics
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import torch

from workbench.engines.base import Buffer
from workbench.engines.compiling import usable_cores
from workbench.engines.device import Device
from workbench.engines.registry import get_backend, open_meter
from workbench.models.record import Contender, Timing
from workbench.models.tuning.example import Example
from workbench.tuning.workers.locks import timing

_WARM_UPS = 2
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 30
_PART_SECONDS, _MODEL_SECONDS = 0.3, 3.0  # no further round starts after this long
_CHALLENGE_ROUNDS, _CHALLENGE_SECONDS = 15, 0.7
_SURE_SHARE = 0.85  # of the rounds. Of two equal models, one wins so many by chance once in 270 challenges
_PROBE_SECONDS, _PROBE_INTERVAL = 0.05, 2.0
_QUIET_SHARE = 0.75  # of the cores' time

K = TypeVar("K")


class Stopwatch:
    def __init__(self, device: Device, place: torch.device) -> None:
        self._meter, self._place = open_meter(device), place
        self._device, self._next_probe = device, 0.0
        self.was_host_busy = False
        # PyTorch keeps memory by stream, so one that it has seen is never freed. Nor could the main thread
        # free it at exit, if another made it.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._meter.stream))
        self._stream = self._meter.stream and torch.cuda.ExternalStream(self._meter.stream.handle, place)

    def parts(self, calls: Mapping[K, Callable[[], Any]], inputs: Sequence[torch.Tensor]) -> dict[K, float]:
        """As a sweep times a kernel: on the device's clock, from a cold cache."""
        evict = [Buffer(each.data_ptr(), each.nbytes()) for each in (x.untyped_storage() for x in inputs)]
        with self._turn(), self._on_own_stream():
            for call in calls.values():
                call()  # it may load kernels, or allocate for this stream
            samplers = {name: partial(self._device_us, call, evict) for name, call in calls.items()}
            return self._typical(_in_turns(samplers, _PART_SECONDS))

    def models(self, models: Mapping[Contender, Callable[..., Any]], example: Example) -> list[Timing]:
        with self._turn():
            called = self._typical(self._as_called(models, example, _MODEL_SECONDS))
            # The original may read a value back where its compiled code does not, as transformers' masks do.
            compiled = dict(models)
            del compiled["original"]
            samples = self._in_graphs(models, example, _MODEL_SECONDS)
            replayed = self._typical(samples or self._in_graphs(compiled, example, _MODEL_SECONDS))
        return [Timing(name, called[name], replayed.get(name)) for name in models]

    def challenge(self, models: Sequence[Callable[..., Any]], example: Example) -> int:
        """The index of the fastest model that beats the first in nearly every round, or else 0."""
        arguments = dict(enumerate(models)), example, _CHALLENGE_SECONDS, _CHALLENGE_ROUNDS
        with self._turn():
            samples = self._in_graphs(*arguments) or self._as_called(*arguments)
        sure = [
            index
            for index, times in samples.items()
            if statistics.mean(a < b for a, b in zip(times, samples[0], strict=True)) >= _SURE_SHARE
        ]
        return min(sure, key=self._typical(samples).__getitem__, default=0)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """No sweep times a trial meanwhile."""
        with timing(self._device, threading.Event()):
            if (
                get_backend(self._device.engine).hardware.shares_host_cores
                and time.monotonic() > self._next_probe
            ):
                self.was_host_busy |= share_of_cores() < _QUIET_SHARE
                self._next_probe = time.monotonic() + _PROBE_INTERVAL
            yield

    def _typical(self, samples: Mapping[K, list[float]]) -> dict[K, float]:
        """On a busy CPU most turns wait for a core, PyTorch's far longer than ours, so the fastest counts."""
        typical = min if self.was_host_busy else statistics.median
        return {name: typical(times) for name, times in samples.items()}

    def _as_called(
        self, models: Mapping[K, Callable[..., Any]], example: Example, *limits: Any
    ) -> dict[K, list[float]]:
        return _in_turns(
            {name: partial(self._called_us, each, example) for name, each in models.items()}, *limits
        )

    def _device_us(self, call: Callable[[], Any], evict: Sequence[Buffer]) -> float:
        time_us = self._meter.time_us(call, evict)
        self._meter.rest(time_us)
        return time_us

    def _called_us(self, model: Callable[..., Any], example: Example) -> float:
        self._wait()
        start = time.perf_counter()
        try:
            example.call(model)
            self._wait()
            return 1e6 * (time.perf_counter() - start)
        finally:
            example.restore()

    def _in_graphs(
        self, models: Mapping[K, Callable[..., Any]], example: Example, *limits: Any
    ) -> dict[K, list[float]]:
        """Empty if a model cannot be captured, as when it reads a value back to the host."""
        if not self._stream:
            return {}

        def replay_us(graph: torch.cuda.CUDAGraph) -> float:
            try:
                return self._device_us(graph.replay, [Buffer(0, 0)])
            finally:
                example.restore()

        with self._on_own_stream():
            try:
                graphs = {name: self._captured(model, example) for name, model in models.items()}
            except RuntimeError:
                return {}
            return _in_turns({name: partial(replay_us, graph) for name, graph in graphs.items()}, *limits)

    def _captured(self, model: Callable[..., Any], example: Example) -> torch.cuda.CUDAGraph:
        graph, mode = torch.cuda.CUDAGraph(), torch.cuda.get_sync_debug_mode()
        # A capture that fails can leave PyTorch's generator unusable, so its usual cause is looked for first.
        with warnings.catch_warnings(action="ignore"):  # PyTorch calls this mode a prototype
            torch.cuda.set_sync_debug_mode("error")
            try:
                example.call(model)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
                example.restore()
        try:
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                example.call(model)
        finally:
            example.restore()
        return graph

    def _wait(self) -> None:
        if self._stream:
            torch.cuda.synchronize(self._place)

    @contextlib.contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        self._wait()
        with (
            self._meter.engine.active(),
            torch.cuda.stream(self._stream) if self._stream else contextlib.nullcontext(),
        ):
            yield
        self._wait()


def share_of_cores() -> float:
    """How much of the cores' time this process gets when it asks for all that PyTorch would use."""
    count, block = min(torch.get_num_threads(), usable_cores()), bytes(1 << 18)
    start, used = time.perf_counter(), time.process_time()

    def spin(_: int) -> None:
        while time.perf_counter() < start + _PROBE_SECONDS:
            hashlib.sha256(block)  # it releases the GIL

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(spin, range(count)))
    return (time.process_time() - used) / (time.perf_counter() - start) / count


def _in_turns(
    samplers: Mapping[K, Callable[[], float]], seconds: float, fewest_rounds: int = _FEWEST_ROUNDS
) -> dict[K, list[float]]:
    samples: dict[K, list[float]] = {name: [] for name in samplers}
    order, deadline = random.Random(0), time.monotonic() + seconds
    for done in range(_WARM_UPS + _MOST_ROUNDS):
        if done >= _WARM_UPS + fewest_rounds and time.monotonic() > deadline:
            break
        for name in order.sample(list(samplers), len(samplers)):
            samples[name].append(samplers[name]())
    return {name: each[_WARM_UPS:] for name, each in samples.items()}
