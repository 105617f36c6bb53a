"""How well one config's energy repeats, sustained against rested time, and a small sweep by energy.

    python benchmarks/objectives.py [FOLDER]    # the sweep's rows go to that history

It needs a GPU to itself. Each repeat is a sweep of its own, and the first starts on a rested card.
"""

import statistics
import sys
import time

import workbench as wb
from workbench.core.units import format_time
from workbench.objectives.stored import value_text

SIDE, REPEATS = 4096, 5
SWEPT_SIDE, BUDGET = 1024, 12
TARGET = 0.03
FRESH = {"engine": "cuda", "baseline": False, "reuse": False, "progress": False}


def matmul(side):
    graph = wb.Graph(f"bf16 matmul {side}³")
    a, b = graph.tensor("a", (side, side), "bf16"), graph.tensor("b", (side, side), "bf16", layout="ba")
    graph.output("y", a @ b)
    return graph


def default_config(graph, objective):
    return wb.sweep(graph, objective=objective, budget=1, history=False, **FRESH).best.iloc[0]


def main():
    graph, began = matmul(SIDE), time.monotonic()

    def say(text):
        print(f"[{time.monotonic() - began:4.1f} s] {text}", flush=True)

    rested = default_config(graph, "time")
    say(
        f"{graph.name} on {rested.device}. Rested: {format_time(rested.time_us)}, {rested.core_clock_mhz} MHz"
    )
    repeats = []
    for _ in range(REPEATS):
        repeats.append(row := default_config(graph, "energy"))
        say(f"Energy: {value_text(row)} in {format_time(row.time_us)} at {row.power_w:.0f} W")
    energies = [row.energy_j for row in repeats]
    mean = statistics.fmean(energies)
    covered = sum(abs(row.energy_j - mean) <= row.objective_error for row in repeats)
    say(
        f"From least to most: {max(energies) / min(energies) - 1:.2%} (target: {TARGET:.0%}). "
        f"{covered} of {REPEATS} intervals hold the mean."
    )
    sustained_us = statistics.fmean(row.time_us for row in repeats)  # an energy trial runs back to back
    say(
        f"Sustained: {format_time(sustained_us)}, {sustained_us / rested.time_us - 1:+.1%} on the rested time"
    )
    history = sys.argv[1] if sys.argv[1:] else False
    # Another solver's configs would lie far from the front.
    options = {"solver": rested.solver, "budget": BUDGET, "history": history, "label": "energy"}
    result = wb.sweep(matmul(SWEPT_SIDE), objective="energy", **options, **FRESH)
    say(result.summary())
    print(result.frame[["time_us", "energy_j", "energy_error", "power_w", "sampling"]].to_string())


if __name__ == "__main__":
    main()
