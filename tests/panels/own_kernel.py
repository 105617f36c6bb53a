"""A Jupyter kernel of this interpreter, which shares nothing with those of other tests."""

import sys

from jupyter_client.kernelspec import KernelSpec


def kernel_manager(kind, folder):
    # Socket files, since kernels that start together can be given the same free port.
    manager = kind(connection_file=str(folder / "kernel.json"), transport="ipc", ip=str(folder / "k"))
    # An installed kernel spec may name another interpreter.
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    manager._kernel_spec = KernelSpec(argv=argv, language="python")
    return manager
