"""Records the times that lesson 10 shows where there is no GPU. It needs Hopper, and no Jupyter.

    python benchmarks/record_attention_lesson.py [FOLDER]    # by default it replaces data/attention-lesson

The lesson's sweeps run side by side. They compile at once, and take turns on the device.
"""

import contextlib
import io
import json
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pandas as pd

import workbench as wb
from workbench import course
from workbench.engines.compiling import compile_all
from workbench.engines.registry import find_device
from workbench.graph.fusion import problems_of
from workbench.workloads.graph.device_reference import reference_sources

ROOT = Path(__file__).parents[1]


def lessons_sweeps():
    """The arguments of each `measure` in the cells that are tagged `recorded`."""
    sweeps, names = [], {"__name__": "lesson"}

    def note(label, subject, **options):
        sweeps.append({"subject": subject, "label": label, **options})
        return pd.DataFrame({"problem": [label], "time_us": float("nan")})

    with mock.patch.object(course, "begin_on_gpu", return_value=note):
        for cell in json.loads((ROOT / "notebooks/10-attention.ipynb").read_text())["cells"]:
            if "recorded" in cell["metadata"].get("tags", ()):
                with contextlib.redirect_stdout(io.StringIO()):
                    exec("".join(cell["source"]), names)
    return sweeps


def main():
    target = Path(sys.argv[1]) if sys.argv[1:] else ROOT / "data/attention-lesson"
    if any(target.glob("*")) and not (target / "0-schema.parquet").exists():
        sys.exit(f"{target} holds something other than a history.")
    device, sweeps = find_device("cuda"), lessons_sweeps()
    graphs = [each["subject"] for each in sweeps if isinstance(each["subject"], wb.Graph)]
    # A sweep compiles its reference while it holds the device.
    compile_all([source for g in graphs for p in problems_of(g) for source in reference_sources(p)], device)
    unfinished = tempfile.mkdtemp(prefix="unfinished-", dir=target.parent)
    options = {"history": unfinished, "reuse": False, "progress": False}
    with ThreadPoolExecutor(len(sweeps)) as threads:
        for result in threads.map(lambda sweep: wb.sweep(**sweep, **options), sweeps):
            print(result.frame.label.iloc[0], result.summary(), sep="\n", flush=True)
            if result.frame.groupby("problem").time_us.min().isna().any():
                sys.exit(f"No config passed, so {target} is left as it was. The trials are in {unfinished}.")
    shutil.rmtree(target, ignore_errors=True)
    wb.History(unfinished).export(target)
    shutil.rmtree(target / "_runs", ignore_errors=True)  # a recording is never resumed
    shutil.rmtree(unfinished)


if __name__ == "__main__":
    main()
