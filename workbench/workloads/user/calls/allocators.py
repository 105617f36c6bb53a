"""Poisons the memory that a function is about to allocate.

Allocators hand out what was freed last, which is often another config's right answer. A function that leaves
part of an `empty` array unwritten would then pass.
"""

import ctypes
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from workbench.engines.base import POISON, Meter
from workbench.workloads.user.calls.views import is_host

_M_PERTURB = -6
# glibc fills new memory with the complement of the low byte. The value must not be 0, which turns that off.
_PERTURBATION = 0x100 | (~POISON & 0xFF)
# NumPy and glibc each keep seven freed blocks of every size up to about this, and hand them out untouched.
_CACHED_BYTES = 1032
_CACHED_BLOCKS = 16
_DEFAULT_POOL = (0, 0)


@contextmanager
def poisoned_allocations(meter: Meter, sizes: Iterable[int]) -> Iterator[None]:
    """`sizes` are the likely ones, in bytes. Only small blocks on the host depend on them."""
    with ExitStack() as stack:
        if not is_host(meter.engine):
            if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
                _poison_torch_cache(torch, meter)
            if cupy := sys.modules.get("cupy"):
                stack.enter_context(_poisoning_cupy(cupy))
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # macOS has none
            mallopt(_M_PERTURB, _PERTURBATION)
            stack.callback(mallopt, _M_PERTURB, 0)
        _poison_small_blocks(sizes)
        yield


def _poison_small_blocks(sizes: Iterable[int]) -> None:
    """Takes them all from the caches, and frees them again."""
    small = {size for size in sizes if size <= _CACHED_BYTES}
    blocks = [np.empty(size, np.uint8) for size in small for _ in range(_CACHED_BLOCKS)]
    for block in blocks:
        block.fill(POISON)


def _poison_torch_cache(torch: Any, meter: Meter) -> None:
    for segment in torch.cuda.memory_snapshot():
        # A CUDA graph's own pool has blocks that look free, and hold its results.
        if (segment["device"], tuple(segment["segment_pool_id"])) == (
            meter.engine.device.index,
            _DEFAULT_POOL,
        ):
            for block in segment["blocks"]:
                if block["state"] != "active_allocated":
                    meter.fill(block["address"], POISON, block["size"])


def _poisoning_cupy(cupy: Any) -> Any:
    usual = cupy.cuda.get_allocator()

    def allocate(nbytes: int) -> Any:
        memory = usual(nbytes)
        memory.memset_async(POISON, nbytes)
        cupy.cuda.get_current_stream().synchronize()  # another stream may be the one to write it
        return memory

    return cupy.cuda.using_allocator(allocate)
