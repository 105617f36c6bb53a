"""Times parts and whole models in this process, in shuffled turns."""

import contextlib
import random
import statistics
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import torch

from workbench.engines.base import Buffer
from workbench.engines.device import Device
from workbench.engines.registry import open_meter
from workbench.models.record import Contender, Timing
from workbench.models.tuning.example import Example
from workbench.tuning.workers.locks import timing

_WARM_UPS = 2
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 30
_PART_SECONDS, _MODEL_SECONDS = 0.3, 3.0  # no further round starts after this long

K = TypeVar("K")
_streams: list[Any] = []  # PyTorch keeps memory by stream, so a stream that it has seen must live on


class Stopwatch:
    def __init__(self, device: Device, place: torch.device) -> None:
        self._meter, self._place = open_meter(device), place
        self._turn = partial(timing, device, threading.Event())  # so that no sweep times a trial meanwhile
        _streams.append(self._meter.stream)
        self._stream = self._meter.stream and torch.cuda.ExternalStream(self._meter.stream.handle, place)

    def parts(self, calls: Mapping[K, Callable[[], Any]], inputs: Sequence[torch.Tensor]) -> dict[K, float]:
        """As a sweep times a kernel: on the device's clock, from a cold cache."""
        evict = [Buffer(each.data_ptr(), each.nbytes()) for each in (x.untyped_storage() for x in inputs)]
        with self._turn(), self._on_own_stream():
            for call in calls.values():
                call()  # it may load kernels, or allocate for this stream
            return _medians(
                {name: partial(self._device_us, call, evict) for name, call in calls.items()}, _PART_SECONDS
            )

    def models(self, models: Mapping[Contender, Callable[..., Any]], example: Example) -> list[Timing]:
        samplers = {name: partial(self._called_us, each, example) for name, each in models.items()}
        with self._turn():
            called = _medians(samplers, _MODEL_SECONDS)
            replayed = self._in_graphs(models, example) if self._stream else {}
        return [Timing(name, called[name], replayed.get(name)) for name in models]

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

    def _in_graphs(self, models: Mapping[K, Callable[..., Any]], example: Example) -> dict[K, float]:
        """Empty if a model cannot be captured, as when it reads a value back to the host."""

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
            return _medians(
                {name: partial(replay_us, graph) for name, graph in graphs.items()}, _MODEL_SECONDS
            )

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


def _medians(samplers: Mapping[K, Callable[[], float]], seconds: float) -> dict[K, float]:
    samples: dict[K, list[float]] = {name: [] for name in samplers}
    order, deadline = random.Random(0), time.monotonic() + seconds
    for done in range(_WARM_UPS + _MOST_ROUNDS):
        if done >= _WARM_UPS + _FEWEST_ROUNDS and time.monotonic() > deadline:
            break
        for name in order.sample(list(samplers), len(samplers)):
            samples[name].append(samplers[name]())
    return {name: statistics.median(each[_WARM_UPS:]) for name, each in samples.items()}
