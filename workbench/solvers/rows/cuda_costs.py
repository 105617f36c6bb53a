"""A cost model of `cuda_rows`, which ranks its guesses. The constants were fitted on an H200."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from workbench.graph.problem import Problem
from workbench.solvers.rows.common import ROW_KERNELS


def microseconds(problem: Problem, layout: SimpleNamespace) -> Any:
    kernel, at = ROW_KERNELS[problem.operation], layout
    has_two = at.split > at.largest_cluster
    blocks = at.slabs * at.split
    queued = np.ceil(blocks / at.sm_count)
    reread = kernel.normalises * np.where(has_two, 1, (1 - at.stash) * (1 - 1 / at.rounds))
    run = at.vector * at.kept_bytes * np.minimum(at.lanes if at.reduces_n else at.threads // at.lanes, 32)
    moving = (problem.traffic + 0.7 * reread * sum(problem.bytes_read)) / 4.0e6 * (1 + 6 / run)
    moving = moving * np.maximum(0.6 * queued * at.sm_count / blocks, 1)
    merges = np.log2(at.lanes * at.split) * at.width * (3 + 3 * kernel.statistics)
    own = at.per_thread * (at.vector * (kernel.instructions + 2 * len(problem.fused_steps)) + 6) + merges + 40
    issuing = queued * at.threads * own / 128 / 1600
    trips = at.rounds * (1 + (reread > 0))
    weights = (at.epilogue_bytes > 0) * (at.per_thread / np.minimum(at.ahead, at.per_round) - 1)
    latency = 0.8 * trips + 0.15 * weights + own / 1000 + 0.1 * (at.warps > 1) + 0.7 * (at.cluster > 0) + 0.3
    waiting = np.maximum(queued / at.blocks_per_sm, 1) * latency * (1 + 0.5 / at.blocks_per_sm)
    issuing = issuing + at.scalar_inputs * at.rows * at.length / at.sm_count / 32 * (1 + at.vector / 2) / 1700
    starting = blocks / 770  # the GPU starts about so many blocks in a microsecond
    # A cluster's blocks wait for each other, which costs most when an SM has few other blocks to run.
    is_starved = (at.blocks_per_sm < 3) * (queued > at.blocks_per_sm)
    clustering = 0.12 * is_starved + (0.02 + 0.01 * (at.lanes < 256)) * (at.epilogue_bytes > 0) * at.reduces_n
    along_rows = 0.02 * np.maximum(at.per_round / 8 - 1, 0) + 0.03 * (at.split > 1) * (at.lanes < 128)
    extras = 0.06 * at.stash + 0.01 * np.log2(at.threads) + clustering * (at.cluster > 0)
    extras = extras + along_rows * at.reduces_n
    return (np.maximum(moving, starting) ** 4 + issuing**4 + waiting**4) ** 0.25 * (
        1 + extras
    ) + 1.5 * has_two
