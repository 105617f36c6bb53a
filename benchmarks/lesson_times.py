"""Times each lesson at its full size, in a new kernel and with nothing compiled or stored."""

import os
import sys
import tempfile
import time
from pathlib import Path

import nbformat

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from test_course import LESSONS, execute


def main():
    for path in LESSONS:
        with tempfile.TemporaryDirectory() as folder:
            os.environ.update(WORKBENCH_QUICK="0", WORKBENCH_CACHE=f"{folder}/cache")
            started = time.perf_counter()
            execute(nbformat.read(path, as_version=4), Path(folder))
            print(f"{path.stem}: {time.perf_counter() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
