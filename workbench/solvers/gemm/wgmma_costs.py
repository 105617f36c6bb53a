"""What a config of cuda_wgmma should cost, in cycles. It ranks the guesses, and is never shown as a time."""

from typing import Any

import numpy as np

from workbench.core.units import ceil_div
from workbench.engines.device import Device
from workbench.lowering.descriptor import GemmDescriptor
from workbench.lowering.indexing import SECTOR_BYTES, Access
from workbench.lowering.tma import step_of
from workbench.ops.pointwise import POINTWISE
from workbench.solvers.gemm.common import usable_sms
from workbench.solvers.gemm.wgmma_layout import most_shares, swaps

# This many consecutive blocks run in one GPC, which merges their requests for the same line of L2.
_NEIGHBOURS = 16

# The constants are fitted to an H100 and an H200. Most are in cycles. A row is 128 bytes of a stage.
_LONE_WARPGROUP = 0.061  # the share of its time that a single consumer loses, as no other fills its gaps
_PROMOTING = 0.041  # the share that promoting fp8 accumulators adds
_LEAST_STEP = 230
_LATENCY = 1500  # of a load; the stages in flight share it
_ROW_RECEIVED = 1.6
_ROW_IN_POWER = 0.28  # at the power limit, every row that is moved slows the clock
_ROW_FROM_L2 = 3.6  # for a row that no neighbouring block has asked for
_ROW_IN_CLUSTER = 2.5  # consecutive clusters go to different GPCs, so fewer of their requests merge
_ROW_OFF_LINE = 1.2
_ROW_OFF_SECTOR = 0.5
_BYTE_FROM_MEMORY = 0.077  # for each SM
_BYTE_TO_MEMORY = 0.074
_ACCUMULATOR_STORED = 0.06
_NARROW_STORE = 0.05
_UNSTAGED_BYTES = 3.0  # a thread then stores two bytes at a time
_UNSTAGED_WORDS = 1.3
_PINGPONG_STORE = 1.3
_LAST_PINGPONG_STORE = 1.3
_MULTICAST = 440
_DSMEM_REDUCTION = 400
_ACCUMULATOR_SENT = 0.34
_STREAM_K = 4500
_ACCUMULATOR_LEFT = 0.1  # written to the workspace, or read from it
_SWAPPED_STORE = 1.2
_SECOND_KERNEL = 3300
_PARTIAL_SUM = 0.0029


def cycles(gemm: GemmDescriptor, device: Device, knobs: dict[str, Any], promotes: bool) -> Any:
    """`knobs` holds a column of values for each."""
    block_m, block_n, pingpong = knobs["block_m"], knobs["block_n"], knobs["pingpong"]
    multicast_size, cluster_k, split_k = (
        knobs["cluster_m"] * knobs["cluster_n"],
        knobs["cluster_k"],
        knobs["split_k"],
    )
    rows, columns = (
        ceil_div(size, knobs[f"block_{axis}"] * knobs[f"cluster_{axis}"]) * knobs[f"cluster_{axis}"]
        for axis, size in (("m", gemm.m), ("n", gemm.b_columns))
    )
    blocks = gemm.batch * rows * columns * cluster_k * split_k
    in_large_clusters = usable_sms(device) - 3 * (cluster_k == 3)  # threes leave more of each GPC over
    resident = np.where(multicast_size * cluster_k > 2, in_large_clusters, device.sm_count)
    stores, last_wave = np.ceil(blocks / resident), blocks % resident / resident
    is_shared = knobs["stream_k"] * (last_wave > 0)
    share = np.where(is_shared, np.maximum(last_wave, 1 / most_shares(gemm)), 1)
    rounds = stores - 1 + share
    loaded = (np.minimum(block_m, gemm.m), block_n)

    strips, width = np.where(swaps(knobs), block_n, block_m) / 64, np.where(swaps(knobs), block_m, block_n)
    is_alone = strips == 1
    multiply = strips * np.maximum(2 * width, 64 + width) * (1 + _LONE_WARPGROUP * is_alone)
    multiply = multiply * (1 + _PROMOTING * promotes * (1 + 4 * is_alone))
    from_l2 = _from_l2(gemm, knobs, loaded, (rows, columns), is_staggered=is_shared * (stores == 1))
    from_l2 = from_l2 * blocks / (rounds * device.sm_count)
    limits = (sum(loaded) * _ROW_RECEIVED, _LATENCY / (knobs["stages"] - 1), _LEAST_STEP)
    step = _slowest(6, multiply, from_l2, *limits) + sum(loaded) * _ROW_IN_POWER
    loop = ceil_div(ceil_div(gemm.k, step_of(gemm)), cluster_k * split_k) * step

    accumulators = loaded[0] * block_n
    store = accumulators / (cluster_k * gemm.b_count) * _ACCUMULATOR_STORED * _epilogue_weight(gemm, knobs)
    # Ping-pong hides an epilogue behind the next main loop, but leaves it to half as many warps.
    overlapped = rounds * np.maximum(loop, loop / 2 + _PINGPONG_STORE * store)
    work = np.where(pingpong, overlapped + _LAST_PINGPONG_STORE * store, rounds * loop + stores * store)
    # A tile's row that is not whole lines is stored in narrower pieces.
    pieces = 128 / np.gcd(block_n * gemm.out.itemsize // gemm.b_count, 128)
    narrowness = 1 + _NARROW_STORE * (columns > 1) * (pieces - 1)
    read, written = sum(map(_span_bytes, gemm.factors)), _span_bytes(gemm.out)
    moving = (read * _BYTE_FROM_MEMORY + written * _BYTE_TO_MEMORY * narrowness) / device.sm_count
    return (
        _slowest(3, work, moving)
        + (multicast_size > 1) * _MULTICAST
        + (cluster_k > 1) * (_DSMEM_REDUCTION + accumulators * _ACCUMULATOR_SENT)
        + knobs["stream_k"] * (_STREAM_K + is_shared * (1 + 1 / share) * accumulators * _ACCUMULATOR_LEFT)
        + (split_k > 1) * (_SECOND_KERNEL + split_k * (gemm.batch * gemm.m * gemm.n * _PARTIAL_SUM))
    ) * (1 + 0.001 * np.abs(np.log2(knobs["group_m"] / 8)))  # a square wave of tiles reads the least memory


def _from_l2(gemm: GemmDescriptor, knobs: dict[str, Any], loaded: Any, tiles: Any, is_staggered: Any) -> Any:
    """The cycles that L2 takes to serve one step's loads, while every SM is loading.

    Blocks that stream-K has staggered along K do not ask for the same lines at the same time.
    """
    width = np.clip(_NEIGHBOURS / np.minimum(knobs["group_m"], tiles[0]), 1, tiles[1])
    height = np.minimum(_NEIGHBOURS / width, tiles[0])
    asked = (loaded[0] / knobs["cluster_n"], loaded[1] / knobs["cluster_m"])
    is_off_sector = any(gemm.straddles(index, SECTOR_BYTES) for index in (0, 1))  # such requests never merge
    unmerged = sum(asked) * _ROW_IN_CLUSTER
    total = np.where(
        knobs["cluster_m"] * knobs["cluster_n"] * knobs["cluster_k"] + is_staggered + is_off_sector > 1,
        unmerged,
        # With one row or column of tiles little merges, but that is no reason to prefer a cluster.
        np.minimum((loaded[0] / width + loaded[1] / height) * _ROW_FROM_L2, unmerged),
    )
    for index, count in enumerate(asked):
        total = total + count * gemm.straddles(index) * _ROW_OFF_LINE
        total = total + count * gemm.straddles(index, SECTOR_BYTES) * _ROW_OFF_SECTOR
    return total


def _span_bytes(tensor: Access) -> int:
    return (tensor.offset.high - tensor.offset.low + 1) * tensor.itemsize


def _slowest(sharpness: int, *times: Any) -> Any:
    """A soft maximum, because two limits of about the same size still slow each other down."""
    return sum((1.0 * time) ** sharpness for time in times) ** (1 / sharpness)


def _epilogue_weight(gemm: GemmDescriptor, knobs: dict[str, Any]) -> Any:
    """The epilogue's cost, relative to a plain vectorised store of 16-bit values."""
    size, is_aligned = gemm.out.itemsize, gemm.out.is_vectorisable(gemm.axes.n)
    storing: Any = max(size / 2, 1)
    if "staged" in knobs:
        unstaged = _UNSTAGED_BYTES if size == 1 else _UNSTAGED_WORDS
        # Staging gains nothing for runs of a few elements, such as the channels of an image.
        is_short = gemm.out.contiguous_extent(gemm.axes.n) * size < SECTOR_BYTES
        storing *= np.where(knobs["staged"], *((1, unstaged) if is_aligned else (7 if is_short else 2, 6)))
    elif not is_aligned:
        storing *= 6
    steps = sum(2 if POINTWISE[step.op].is_costly else 0.5 for _, step in gemm.epilogue)
    return (storing + steps) * np.where(swaps(knobs), _SWAPPED_STORE, 1)
