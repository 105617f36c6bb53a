"""Plans the suite of `workbench qualify` for cards that need not be present, and compiles each choice.

    python benchmarks/card_planning.py [--cards T4 L4]

It needs NVRTC and no GPU, and it times nothing. It exits 1 unless every choice uses the tensor cores, and
fits the card's shared memory and registers without spilling.
"""

import argparse
import re
import sys
from typing import NamedTuple

from workbench.batches.qualifying import suite_for
from workbench.engines.compiling import compile_all
from workbench.engines.cuda.compiler import ptx_of
from workbench.engines.cuda.nvrtc import nvrtc_name
from workbench.engines.device import Device, cuda_arch
from workbench.plans.choosing import by_heuristic
from workbench.solvers.base import InvokeParams
from workbench.space.knobs import format_config
from workbench.workloads.search_spaces import Request

# Compute capability, SMs, KiB of shared memory for a block, MiB of L2 and GiB of memory.
CARDS = {
    "T4": (75, 40, 64, 4, 16),
    "A100": (80, 108, 163, 40, 40),
    "L4": (89, 58, 99, 48, 24),
    "RTX 4090": (89, 128, 99, 72, 24),
    "RTX 5090": (120, 170, 99, 96, 32),
}
REGISTERS_PER_QUARTER = 16384  # of an SM. A block's warps are dealt among its four quarters.


class Finding(NamedTuple):
    """About the kernel that multiplies."""

    solver: str
    config: str
    instruction: str | None
    registers: int
    shared: int
    faults: list[str]


class Geometry:
    """Stands in for a loaded kernel, to learn what its launch asks for."""

    def bind(self, *_, block, shared=0, **__):
        (self.threads,), self.shared = block, shared


def described(name):
    capability, sm_count, shared, l2, memory = CARDS[name]
    limits = {"capability": capability, "shared_memory": shared << 10, "l2_bytes": l2 << 20}
    return Device("cuda", name, cuda_arch(capability), sm_count, memory << 30, nvrtc_name(), **limits)


def choice_for(listed, device):
    """The problem, and the solver and config that a plan takes with no history."""
    (task,) = Request.of(listed.graph, "cuda").catalog(device).tasks({}, None)
    decision = by_heuristic(task.search_spaces)
    return task.workload.problem, decision.search_space.solver, decision.config


def examine(listed, device):
    problem, solver, config = choice_for(listed, device)
    solution = solver.solution(problem, device, config)
    geometries = [Geometry() for _ in solution.kernels]
    solution.factory(geometries).launches(InvokeParams((0,) * len(problem.inputs), (0,)))
    faults, product = [], (None, 0, 0)
    binaries = compile_all(solution.kernels, device)
    for source, binary, geometry in zip(solution.kernels, binaries, geometries, strict=True):
        shared = geometry.shared + sum(map(int, re.findall(r"(\d+) bytes smem", binary.log)))
        if shared > device.shared_memory:
            faults.append(f"{source.entry} needs {shared} bytes of shared memory")
        if -(-geometry.threads // 128) * 32 * binary.registers > REGISTERS_PER_QUARTER or binary.spill_bytes:
            faults.append(
                f"{source.entry} has {binary.registers} registers, and spills {binary.spill_bytes} B"
            )
        if source.entry.startswith("matmul"):
            found = re.search(r"mma\.sync\.aligned\.(\w+)\.row\.col\.\w+\.(\w+)", ptx_of(source, device.arch))
            product = (found and f"{found[1]} {found[2]}", binary.registers, shared)
    if not product[0]:
        faults.append("no tensor cores")
    return Finding(solver.id, format_config(config, solver.id), *product, faults)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cards", nargs="+", choices=CARDS, default=list(CARDS))
    print(
        "| Card | Problem | Solver | Config | Instruction | Registers | Shared bytes | Faults |\n"
        + "|---" * 8
        + "|"
    )
    has_fault = False
    for device in map(described, parser.parse_args().cards):
        for listed in suite_for(device):
            *cells, faults = examine(listed, device)
            print(
                "", device.name, listed.name, *cells, "; ".join(faults) or "none", "", sep=" | ", flush=True
            )
            has_fault |= bool(faults)
    sys.exit(int(has_fault))


if __name__ == "__main__":
    main()
