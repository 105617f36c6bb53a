"""The row-wise operations on any GPU: kernels/cuda/rows/."""

from collections.abc import Sequence
from typing import Any

from workbench.engines.base import Function, Launch
from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.lowering.codegen import specialised_source
from workbench.lowering.indexing import VECTOR_BYTES
from workbench.lowering.registry import descriptor_of
from workbench.lowering.rows import peeled
from workbench.solvers.base import InvokeParams, Invoker, Solution
from workbench.solvers.passes import pack_tensors
from workbench.solvers.rows.common import ROW_KERNELS, RowsSolver, row_defines
from workbench.solvers.rows.cuda_costs import microseconds
from workbench.solvers.rows.cuda_layout import SLOT_BYTES, constants_of, kept_dtype, layout_of, written_out
from workbench.space.knobs import Config, covering
from workbench.space.rules import Rule
from workbench.space.space import Space

_POWERS = tuple(1 << power for power in range(11))
_RULES = [
    Rule(written_out(test), reason)
    for test, reason in [
        ("lanes <= threads", "the threads that share a row are part of a block"),
        ("{exchange_bytes} <= 40960", "the statistics that warps and blocks exchange must fit in 40 KiB"),
        ("{exchange_bytes} + {stash_bytes} + 64 <= shared_memory", "the stash must fit in shared memory"),
        ("{registers} <= min(65536 // threads, 255)", "the loads in flight must fit in the registers"),
        ("stash == 0 or split <= largest_cluster", "shared memory does not outlive a launch"),
        ("stash == 0 or {rounds} > 1", "with one round there is nothing to stash"),
        ("unroll < 2 * {per_thread}", "a smaller unroll already loads all of a thread's vectors at once"),
        ("{rounds} <= 256 or lanes == 1024", "a longer chain of f32 additions would lose digits"),
        ("split <= 32 * lanes", "a thread that merged more blocks' statistics in turn would lose digits"),
        ("ahead <= unroll", "the epilogue's inputs are loaded at most one round ahead"),
        ("lanes * split <= max(2 * {vectors}, 1)", "at least half of a row's threads must have a vector"),
        ("split <= largest_cluster or split * {slabs} <= 16 * sm_count", "two launches only fill the GPU"),
    ]
]


class CudaRows(RowsSolver):
    id = "cuda_rows"
    engine = "cuda"
    workspace_knobs = ("threads", "vector", "lanes", "split")

    def space(self, problem: Problem, device: Device) -> Space:
        gemm, constants = descriptor_of(problem), constants_of(problem, device)
        along_n, length = gemm.reduces_n, problem.reduction_length
        vectors = [1, *(size for size in (2, 4, 8) if (size <= gemm.n if along_n else gemm.n % size == 0))]
        useful = covering(vectors, VECTOR_BYTES // min(spec.itemsize for spec in problem.inputs))
        # Along a row that is not short, narrow loads and few lanes only cost instructions and sectors.
        if along_n and length > 64 and not constants["scalar_inputs"]:
            useful = useful[-1:]
        lanes = [count for count in _POWERS if count >= min(length // 128, 32) * along_n]
        splits = covering(_POWERS, length // (2048 if along_n else 32))
        stashes = (0, 1) if ROW_KERNELS[problem.operation].normalises else (0,)
        aheads = _POWERS[: 4 if constants["epilogue_bytes"] else 1]
        knobs = [
            self.knob("threads", _POWERS[5:], "Threads in a block", choices=_POWERS[7:]),
            self.knob("vector", vectors, "Elements in one access", choices=useful),
            self.knob(
                "lanes", _POWERS, "Threads of a block that share a row", choices=covering(lanes, length)
            ),
            self.knob("split", _POWERS, "Blocks that share a row", choices=splits),
            self.knob("unroll", _POWERS[:6], "The most vectors that a thread holds in registers"),
            self.knob("stash", stashes, "Whether the rest stay in shared memory, rather than be read again"),
            self.knob("ahead", _POWERS[:4], "Vectors of the weights that are loaded early", choices=aheads),
        ]
        return Space(knobs, _RULES, constants)

    def guess(self, problem: Problem, device: Device, space: Space) -> list[Config]:
        return space.cheapest(lambda **knobs: microseconds(problem, layout_of(problem, device, knobs)), 12)

    def solution(self, problem: Problem, device: Device, config: Config) -> Solution:
        layout, kernel = layout_of(problem, device, self.settings(config)), ROW_KERNELS[problem.operation]
        gemm, blocks = peeled(descriptor_of(problem), layout.vector), int(layout.slabs * layout.split)
        grids = {"SINGLE": blocks}
        if layout.split > layout.largest_cluster:
            grids = {"PARTIAL": blocks, "FINAL": blocks if kernel.normalises else int(layout.slabs)}
        defines = self.defines(config) | row_defines(problem)
        defines |= {"TypeKept": kept_dtype(gemm), "BLOCKS_PER_SM": int(layout.blocks_per_sm)}
        path, entry = f"cuda/rows/{problem.operation}.cu", f"rows<{kernel.cuda_type}>"
        sources = [specialised_source(path, entry, gemm, defines | {"PASS": name}) for name in grids]
        geometry: dict[str, Any] = {"block": (layout.threads,), "shared": int(layout.stash_bytes)}

        def factory(kernels: Sequence[Function]) -> Invoker:
            def launches(params: InvokeParams) -> list[Launch]:
                return [
                    function.bind(
                        pack_tensors(gemm, params),
                        params.workspace,
                        grid=(count,),
                        stream=params.stream,
                        dependent_launch=params.dependent_launch or name == "FINAL",
                        **geometry,
                    )
                    for function, (name, count) in zip(kernels, grids.items(), strict=True)
                ]

            return Invoker(launches)

        return Solution(sources, factory, SLOT_BYTES * int(layout.slab) * grids.get("PARTIAL", 0))
