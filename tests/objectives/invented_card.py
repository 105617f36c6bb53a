"""Eight configs, of which another wins under each objective."""

import json

from tuning.twins import doubling

TIMES_US = [200.0, 100.0, 120.0, 180.0, 400.0, 300.0, 260.0, 500.0]
WATTS = [500.0, 700.0, 400.0, 240.0, 200.0, 600.0, 650.0, 300.0]


def energy_delay(row):
    return row["energy_j"] * row["time_us"]


def work_a_second(row):
    return -(row.V**2) / row.time_us


def slowest_under_a_limit(row):
    return float("inf") if row["time_us"] > 350 else 300 - row["time_us"]


# Each with its value for the config V, worked out from the tables.
OBJECTIVES = {
    "time": ("time", lambda v: TIMES_US[v]),
    "sustained": ("sustained", lambda v: TIMES_US[v]),
    "energy": ("energy", lambda v: TIMES_US[v] * WATTS[v] / 1e6),
    "product": (energy_delay, lambda v: TIMES_US[v] ** 2 * WATTS[v] / 1e6),
    "negative": (work_a_second, lambda v: -v * v / TIMES_US[v]),
    "zero": (slowest_under_a_limit, lambda v: float("inf") if TIMES_US[v] > 350 else 300 - TIMES_US[v]),
}


def kernel():
    return doubling(knobs={"V": list(range(len(TIMES_US)))})


def winner(value):
    return min(range(len(TIMES_US)), key=value)


def v_of(frame):
    return [json.loads(config)["V"] for config in frame.config]
