"""A process that compiles. NVRTC cannot be interrupted, so only a process lets a compile time out."""

import os

from workbench.core.errors import Error
from workbench.engines.compiling import compile_kernel
from workbench.engines.device import Device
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
    serve(answer)
