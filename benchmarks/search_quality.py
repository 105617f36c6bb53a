"""Scores a strategy on fully measured spaces: the best possible time over the best found.

    python benchmarks/search_quality.py SPACE.json.gz ... [--strategy random] [--seeds 20]

A failed config costs an evaluation. Each space's figure is the median over the seeds, with the mean in
brackets, and the total is their mean. The AutoTuningAssociation's benchmark_hub publishes such spaces.
Files whose names agree up to the first underscore are taken to be of one kernel.
"""

import argparse
import functools
import threading
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

import workbench as wb
from workbench.space.knobs import config_of
from workbench.tuning.strategies.arm_model import Settings
from workbench.tuning.strategies.model import ModelGuided

BUDGETS = (20, 50, 100, 200)
QUIET = {"history": False, "progress": False}
VARIED = {"opening": (6, 20), "boldness": (0.8, 1.6), "doubt": (1.0, 3.0), "roundness": (0.0, 0.35)}
CANDIDATES = [Settings(), *(Settings(**{name: v}) for name, values in VARIED.items() for v in values)]
OTHER_SEEDS = 10_000  # added for every search that is not scored


class Situated(ModelGuided):
    """The model with a given prior, and told of each trial only once `in_flight` more have been chosen."""

    def __init__(self, arms, seed, settings=None, prior=(), in_flight=0):
        winners = sorted((pair for pair in prior if pair[1] is not None), key=lambda pair: pair[1])[:1]
        informed = [replace(arm, hints=[config for config, _ in winners], priors=[prior]) for arm in arms]
        super().__init__(informed, seed, settings)
        self._held, self._in_flight = deque(), in_flight

    def tell(self, choice, value):
        self._held.append((choice, value))
        if len(self._held) > self._in_flight:
            super().tell(*self._held.popleft())


@functools.cache
def recording(path):
    """Its replay, and its best time."""
    replay = wb.Replay(path)
    return replay, wb.sweep(replay, strategy="exhaustive", **QUIET).best.time_us[0]


def curve(path, strategy, seed, budget):
    """The score after each trial. A strategy is not told its budget, so a short search begins a long one."""
    (replay, best), found = recording(path), threading.Event()
    until_found = {"stop": found, "on_trial": lambda row: row["time_us"] == best and found.set()}
    times = wb.sweep(
        replay, strategy=strategy, seed=seed, budget=budget, **until_found, **QUIET
    ).frame.time_us
    scores = np.maximum.accumulate(np.nan_to_num(best / times.to_numpy(float)))
    return np.pad(scores, (0, budget - len(scores)), mode="edge")


def prior_from(path, seed, kind):
    """The trials that a sweep leaves in a history.

    A misleading prior must not come from a search for the fastest config, whose choices alone would help.
    """
    how = {"reversed": {"objective": lambda row: -row["time_us"]}, "shuffled": {"strategy": "random"}}
    frame = wb.sweep(recording(path)[0], seed=seed + OTHER_SEEDS, **how.get(kind, {}), **QUIET).frame
    values = [None if np.isnan(time) else -time if kind == "reversed" else time for time in frame.time_us]
    if kind == "shuffled":
        np.random.default_rng(seed).shuffle(values)
    return list(zip(map(config_of, frame.to_dict("records")), values, strict=True))


def score(path, settings, source, options):
    curves = []
    for seed in options.seeds:
        prior = prior_from(source, seed, options.prior) if source else ()
        model = functools.partial(Situated, settings=settings, prior=prior, in_flight=options.in_flight)
        is_plain = not (settings or prior or options.in_flight)
        curves.append(curve(path, options.strategy if is_plain else model, seed, BUDGETS[-1]))
    scores = np.array(curves)[:, np.subtract(BUDGETS, 1)]
    return np.stack([np.median(scores, axis=0), scores.mean(axis=0)], axis=1)


def merits(path, seeds):
    """Each candidate's mean score from the 50th trial to the 100th, which is steadier than at either."""
    models = [functools.partial(ModelGuided, settings=settings) for settings in CANDIDATES]
    return [np.mean([curve(path, m, seed + OTHER_SEEDS, 100)[49:] for seed in seeds]) for m in models]


def kernel_of(path):
    return path.name.split("_")[0]


def chosen_without_each(paths, seeds, pool):
    """For each space, the settings that do best on the other kernels' spaces."""
    table = np.array(list(pool.map(functools.partial(merits, seeds=seeds), paths)))
    kernels = np.array([kernel_of(path) for path in paths])
    chosen = [CANDIDATES[table[kernels != kernel].mean(axis=0).argmax()] for kernel in kernels]
    for kernel, settings in dict(zip(kernels, chosen, strict=True)).items():
        print(f"Without {kernel}: {settings}")
    return chosen


def relative_of(path, paths):
    """Another space of its kernel, with a name that is as like its own as any."""
    others = [each for each in paths if each != path and kernel_of(each) == kernel_of(path)]
    return max(others, key=lambda each: len({*each.name.split("_")} & {*path.name.split("_")}), default=None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spaces", nargs="+", type=Path)
    parser.add_argument("--strategy", default="model")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--leave-out", action="store_true", help="choose the settings on the other kernels")
    parser.add_argument("--in-flight", type=int, default=0, help="trials that are unanswered at each choice")
    parser.add_argument(
        "--prior",
        choices=["relative", "reversed", "shuffled"],
        help="a sweep of another space of the kernel, one for the slowest config, or one with shuffled times",
    )
    parser.add_argument("--processes", type=int)
    options = parser.parse_args()
    if options.strategy != "model" and (options.leave_out or options.in_flight or options.prior):
        parser.error("--leave-out, --in-flight and --prior are for the model.")
    if options.leave_out and len(set(map(kernel_of, options.spaces))) < 2:
        parser.error("--leave-out needs the spaces of two kernels or more.")
    options.seeds = range(options.first_seed, options.first_seed + options.seeds)

    paths, nothing = options.spaces, [None] * len(options.spaces)
    sources = paths if options.prior else nothing
    if options.prior == "relative":
        sources = [relative_of(path, paths) for path in paths]
    with ProcessPoolExecutor(options.processes) as pool:
        settings = chosen_without_each(paths, options.seeds, pool) if options.leave_out else nothing
        scores = list(pool.map(score, paths, settings, sources, [options] * len(paths)))
    print(f"| Space | {' | '.join(map(str, BUDGETS))} |\n|---|{'--:|' * len(BUDGETS)}")
    for name, row in [
        *zip((path.name.split(".")[0] for path in paths), scores, strict=True),
        ("Mean", np.mean(scores, axis=0)),
    ]:
        print(f"| {name} | {' | '.join(f'{median:.3f} ({mean:.3f})' for median, mean in row)} |")


if __name__ == "__main__":
    main()
