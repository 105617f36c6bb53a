"""Scores a strategy on fully measured spaces: the best possible time over the best found.

    python benchmarks/search_quality.py SPACE.json.gz ... [--strategy random] [--seeds 20]

A failed config costs an evaluation. Each space's figure is the median over the seeds, and the total is
their mean. The AutoTuningAssociation's benchmark_hub publishes such spaces.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import workbench as wb

BUDGETS = (50, 100, 200)


def score(path, strategy, seeds):
    replay, options = wb.Replay(path), {"history": False, "progress": False}
    best = wb.sweep(replay, strategy="exhaustive", **options).best.time_us[0]
    scores = []
    for seed in seeds:
        # A strategy is not told its budget, so a shorter search is the start of a longer one.
        times = wb.sweep(replay, strategy=strategy, seed=seed, budget=BUDGETS[-1], **options).frame.time_us
        scores.append(np.nan_to_num([best / times[:budget].min() for budget in BUDGETS]))
    return np.median(scores, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spaces", nargs="+", type=Path)
    parser.add_argument("--strategy", default="model")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    with ProcessPoolExecutor() as pool:
        scores = list(pool.map(partial(score, strategy=options.strategy, seeds=seeds), options.spaces))
    print(f"| Space | {' | '.join(map(str, BUDGETS))} |\n|---|---|---|---|")
    for name, row in [
        *zip((path.name.split(".")[0] for path in options.spaces), scores, strict=True),
        ("Mean", np.mean(scores, axis=0)),
    ]:
        print(f"| {name} | {' | '.join(f'{value:.3f}' for value in row)} |")


if __name__ == "__main__":
    main()
