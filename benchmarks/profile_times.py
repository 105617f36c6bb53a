"""Times `wb.profile`, and records the counters that tests and a lesson show where there is no GPU.

python benchmarks/profile_times.py                    # seconds to profile one kernel
python benchmarks/profile_times.py lesson [FOLDER]    # by default it replaces data/profiling-lesson
python benchmarks/profile_times.py fixtures [FILE]    # by default it adds to the tests' recording
python benchmarks/profile_times.py shares [FILE]      # estimates beside true losses; needs no GPU
"""

import argparse
import contextlib
import json
import lzma
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

import workbench as wb
from workbench import course
from workbench.engines.registry import find_device
from workbench.profiling import counting, ncu
from workbench.profiling.causes import losses
from workbench.profiling.profiler import measure_all
from workbench.profiling.subjects import subjects_of

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from profiling import slowed_kernels as slowed  # noqa: E402


def times():
    print(find_device("cuda").name)
    graph, solver = slowed.FAST["matmul_4096"]()
    plans = {
        "A user's CUDA kernel": wb.plan(slowed.CASES[0].kernel(), knobs={"SLOW": 1}, history=False),
        "A bf16 matmul, 4096³": wb.plan(graph, solver=solver, history=False),
    }
    for name, plan in plans.items():
        started = time.perf_counter()
        profile = wb.profile(plan)
        seconds = time.perf_counter() - started
        print(f"{name}: {f'{seconds:.1f} s' if profile.has_counters else profile.notes}", flush=True)
        print(*profile.sentences[:1], flush=True)


def lesson(folder=ROOT / "data/profiling-lesson"):
    """Its trials are gathered, and then profiled in one process."""
    folder, names = Path(folder).absolute(), {"__name__": "lesson"}
    measure, trials = course.begin_on_gpu(), []
    gathering = mock.patch.object(
        course, "begin_with_profiler", lambda: (measure, lambda *t: trials.extend(t))
    )
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), gathering:
        for cell in json.loads((ROOT / "notebooks/12-profiling.ipynb").read_text())["cells"]:
            if "recorded" in cell["metadata"].get("tags", ()):
                exec("".join(cell["source"]), names)
        distinct = {trial.trial_id: subjects_of(trial, course.HISTORY)[0] for trial in trials}
        measure_all(list(distinct.values()), None, None, 60, threading.Event())
        shutil.rmtree(folder, ignore_errors=True)
        wb.History(course.HISTORY).export(folder)
    print(*wb.profiles(folder), sep="\n\n")


def fixtures(path=slowed.RECORDING):
    """Adds the kernels that the tests' recording lacks. Delete that to record them all."""
    known, plans = slowed.pages() if slowed.RECORDING.exists() else {}, {}
    for case in slowed.CASES + slowed.HELD_OUT:
        for slow, name in enumerate(case.names):
            if name not in known:
                plans[name] = wb.plan(case.kernel(), knobs={"SLOW": slow}, history=False)
    for name in slowed.FAST.keys() - known.keys():
        graph, solver = slowed.FAST[name]()
        plans[name] = wb.plan(graph, solver=solver, history=False)
    if not plans:
        sys.exit("Every kernel is recorded already.")
    jobs = [subjects_of(plan, False)[0].launchable.job() for plan in plans.values()]
    with tempfile.TemporaryDirectory() as scratch:
        report = counting.write_report(ncu.find_ncu(), jobs, Path(scratch), 60, threading.Event())
        raw, source = ncu.pages(ncu.find_ncu(), report)
    recording = known | slowed.split_pages(plans, jobs[0].device.name, raw, source)
    Path(path).write_bytes(lzma.compress(json.dumps(recording).encode()))


def shares(path=slowed.RECORDING):
    def estimates(name):
        main = max(slowed.recorded(name, Path(path)).launches, key=lambda each: each.counters["duration_ns"])
        return main.counters["duration_ns"], losses(main.counters)

    print(f"{'kernel':20}{'cause':16}{'true loss':>10}{'estimate':>10}{'next cause':>12}{'twin':>6}")
    known = slowed.pages(Path(path)).keys()
    for case in (each for each in slowed.CASES + slowed.HELD_OUT if known >= set(each.names)):
        (fast, twin), (slow, own) = map(estimates, case.names)
        estimate = own.pop(case.cause)
        figures = f"{1 - fast / slow:10.0%}{estimate:10.0%}{max(own.values()):12.0%}{max(twin.values()):6.0%}"
        print(f"{case.name:20}{case.cause:16}{figures}")
    for name in (each for each in slowed.FAST if each in known):
        share, cause = max((share, cause) for cause, share in estimates(name)[1].items())
        print(f"{name:20}{cause:16}{share:20.0%}")


def main():
    actions = {action.__name__: action for action in (times, lesson, fixtures, shares)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", nargs="?", default="times", choices=actions)
    parser.add_argument("path", nargs="?")
    given = parser.parse_args()
    actions[given.action](*filter(None, [given.path]))


if __name__ == "__main__":
    main()
