"""Notices when a function's first call is in a compiler or an import, which its time limit does not count."""

import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Prefixes of the modules that are on the stack only while a library compiles, tunes or loads code.
_COMPILERS = (
    "importlib._bootstrap",
    "torch._dynamo.convert_frame",
    "torch._inductor.compile_fx",
    "torch._inductor.runtime.benchmarking",
    "torch.utils.cpp_extension",
    "triton.compiler",
    "triton.runtime.build",
    "triton.testing",
    "numba.core.compiler",
    "numba.cuda.compiler",
    "cupy.cuda.compiler",
    "jax._src.compiler",
    "tilelang.engine",
    "tilelang.contrib",
    "cutlass.base_dsl.compiler",
)
_POLL_SECONDS = 0.25
_MOST_SECONDS = 900  # a compiler can hang too


@contextmanager
def excusing_compilers(renew_limit: Callable[[], None]) -> Iterator[None]:
    """Calls `renew_limit`, from another thread, for as long as this thread is in a compiler."""
    caller, is_done, deadline = threading.get_ident(), threading.Event(), time.monotonic() + _MOST_SECONDS

    def watch() -> None:
        while not is_done.wait(_POLL_SECONDS) and time.monotonic() < deadline:
            frames = traceback.walk_stack(sys._current_frames()[caller])
            if any(str(frame.f_globals.get("__name__")).startswith(_COMPILERS) for frame, _ in frames):
                renew_limit()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        is_done.set()
        watcher.join()
