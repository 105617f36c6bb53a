"""Races `cuda_mma` against a tuned Triton matmul on the same instruction, mma.sync.

    python benchmarks/mma_race.py [--sizes 2048 4096] [--layouts ab ba] [--budget 16]

It needs a GPU of sm_80 or later, PyTorch and Triton. Each side is tuned, each winner is checked, and the two
are then timed afresh by matmul.py's method. The layout is B's: `ab` is row-major, and `ba` a Linear's weight.
"""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
import triton
import triton.language as tl
from matmul import gpu_tensors, median_times, rested_time_us, specs_of

import workbench as wb
from workbench.engines.base import Buffer
from workbench.engines.registry import find_device, open_meter
from workbench.space.knobs import format_config

CONFIGS = [
    {"BM": m, "BN": n, "BK": k, "num_warps": warps, "num_stages": stages}
    for m, n, k, warps, depths in [
        (128, 256, 64, 8, (3, 4)),
        (256, 128, 64, 8, (3, 4)),
        (128, 256, 32, 8, (3, 5)),
        (128, 256, 128, 8, (2,)),
        (128, 128, 64, 4, (2, 3, 4)),
        (128, 128, 32, 4, (3, 4)),
        (128, 128, 64, 8, (3,)),
        (64, 256, 64, 4, (3,)),
    ]
    for stages in depths
]


# It has no masks, which spares Triton all that it can be spared.
@triton.jit
def product(a, b, c, size, b_step_k, b_step_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    across = size // BN
    tile_m, tile_n = tl.swizzle2d(
        tl.program_id(0) // across, tl.program_id(0) % across, size // BM, across, 8
    )
    rows, columns, depth = tile_m * BM + tl.arange(0, BM), tile_n * BN + tl.arange(0, BN), tl.arange(0, BK)
    a += rows[:, None] * size + depth[None, :]
    b += depth[:, None] * b_step_k + columns[None, :] * b_step_n
    sums = tl.zeros((BM, BN), tl.float32)
    for _ in range(0, size, BK):
        sums = tl.dot(tl.load(a), tl.load(b), sums)
        a += BK
        b += BK * b_step_k
    tl.store(c + rows[:, None] * size + columns[None, :], sums.to(tl.bfloat16))


def tuned_triton(src, wei, dst, buffers, meter):
    """The fastest config's call, and that config."""
    size = len(src)
    arguments = (src, wei, dst, size, *wei.stride())

    def compiled(config):
        return product.warmup(*arguments, grid=(1,), **config)

    compiled(CONFIGS[0])  # alone, as the first call sets Triton up
    with ThreadPoolExecutor() as pool:
        kernels = list(pool.map(compiled, CONFIGS))
    assert all("mma.sync" in kernel.asm["ptx"] for kernel in kernels)
    calls = [
        (partial(product[(size * size // (config["BM"] * config["BN"]),)], *arguments, **config), config)
        for config, kernel in zip(CONFIGS, kernels, strict=True)
        if kernel.metadata.shared <= meter.engine.device.shared_memory
    ]
    for call, _ in calls:
        call()
    with meter.engine.active():
        return min(
            calls, key=lambda each: sorted(rested_time_us(each[0], buffers, meter) for _ in range(7))[3]
        )


def race(size, layout, budget, meter):
    (problem,) = wb.read_problems(
        f"--dt=bf16 --stag=ab --wtag={layout} --dtag=ab {size}x{size}:{size}x{size}"
    )
    options = {"knobs": {"global.benchmarking": 1}, "budget": budget, "history": False, "progress": False}
    plan = wb.plan(problem.graph, solver="cuda_mma", **options)
    tensors = gpu_tensors(specs_of(problem.graph))
    buffers = [Buffer(tensor.data_ptr(), tensor.nbytes) for tensor in tensors.values()]
    theirs, config = tuned_triton(**tensors, buffers=buffers, meter=meter)
    calls = {"ours": plan.bind(tensors, stream=meter.stream), "theirs": theirs}
    expected = (tensors["src"] @ tensors["wei"]).float()
    for call in calls.values():
        tensors["dst"].zero_()
        call()
        assert (tensors["dst"].float() - expected).norm() <= 1e-2 * expected.norm()
    times = median_times(calls, buffers, meter)
    figures = f"{times['ours']:.1f} | {times['theirs']:.1f} | {times['theirs'] / times['ours']:.3f}"
    winners = format_config(plan.configs[0], "cuda_mma"), " ".join(f"{k}={v}" for k, v in config.items())
    print(f"| {size}³ | {layout} | {figures} | {' | '.join(winners)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[2048, 4096], help="multiples of 256")
    parser.add_argument("--layouts", nargs="+", choices=["ab", "ba"], default=["ab", "ba"])
    parser.add_argument("--budget", type=int, default=16)
    options = parser.parse_args()
    if any(size <= 0 or size % 256 for size in options.sizes):
        parser.error("Triton's kernel has no masks, so each size must be a multiple of 256.")
    os.environ["DISABLE_MMA_V3"] = "1"  # or Triton would use wgmma on Hopper
    meter = open_meter(find_device("cuda"))
    torch.cuda.set_stream(torch.cuda.ExternalStream(meter.stream.handle))
    print(f"{meter.engine.device.name}, {meter.engine.device.compiler}, Triton {triton.__version__}\n")
    print(
        "| bf16 | B | Ours, µs | Triton, µs | Ratio | Our winner | Triton's |\n|---|---|--:|--:|--:|---|---|"
    )
    for layout in options.layouts:
        for size in options.sizes:
            race(size, layout, options.budget, meter)


if __name__ == "__main__":
    main()
