"""A process that compiles. NVRTC cannot be interrupted, so only a process lets a compile time out."""

import os
import sys
from contextlib import suppress

from workbench.core.errors import Error
from workbench.engines.compiling import compile_kernel
from workbench.engines.device import Device
from workbench.engines.registry import get_backend
from workbench.engines.sources import Binary, KernelSource
from workbench.tuning.workers.serving import serve


def answer(request: tuple[KernelSource, Device] | None) -> Binary | Error | None:
    """None only asks whether the process has started."""
    try:
        return request and compile_kernel(*request, in_place=True)
    except Error as error:
        return error


if __name__ == "__main__":
    os.nice(5)  # every core compiles, and the sweep and its worker must not queue behind them
    for engine in sys.argv[4:]:
        with suppress(Error):  # a compile will say what is missing
            get_backend(engine).compiler.load()
    serve(answer)
