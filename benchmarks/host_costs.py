"""What the host pays on a GPU: bound calls, calls on PyTorch tensors, and polling against blocking.

Name any of `bound`, `pytorch` and `waiting` to run only those.
"""

import itertools
import json
import statistics
import sys
import time

import numpy as np
import pycuda.autoprimaryctx
import pycuda.driver as cuda
from pycuda import gpuarray

import workbench as wb
from workbench.engines.compiling import compile_kernel
from workbench.engines.registry import find_device

CALLS, ROUNDS = 500, 41  # few enough calls that the launch queue never fills

BARE = 'extern "C" __global__ void twice(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }'
SPIN = """
extern "C" __global__ void spin(int* done, int microseconds) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < 1000ull * microseconds);
  *done = 1;
}
"""


def host_us(call):
    cuda.Context.synchronize()
    started = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - started) / CALLS * 1e6


def call_overhead():
    x, y = (gpuarray.to_gpu(np.ones(256, np.float32)) for _ in range(2))
    a, b, c = (gpuarray.to_gpu(np.ones((64, 64), np.float16)) for _ in range(3))
    binary = compile_kernel(wb.KernelSource("twice.cu", BARE, "twice"), find_device("cuda"))
    bare = cuda.module_from_buffer(binary.path.read_bytes()).get_function("twice").prepare("PP")
    chain, product = wb.Graph(), wb.Graph()
    chain.output("y", 2 * chain.tensor("x", (256,)))
    product.output("c", product.tensor("a", (64, 64), "f16") @ product.tensor("b", (64, 64), "f16"))
    stream, pointers = cuda.Stream(), (x.gpudata, y.gpudata)
    calls = {
        "Bare PyCUDA prepared launch": lambda: bare.prepared_async_call(
            (1, 1), (256, 1, 1), stream, *pointers
        ),
        "Bound pointwise call": wb.plan(chain, history=False).bind(x=x, y=y, stream=stream),
        "Bound matmul call": wb.plan(product, history=False).bind(a=a, b=b, c=c, stream=stream),
        "The same on another library's stream": wb.plan(product, history=False).bind(
            a=a, b=b, c=c, stream=stream.handle
        ),
    }
    rounds = [[host_us(call) for call in calls.values()] for _ in range(ROUNDS)]
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    print("| Call | Host µs | Against bare |\n|---|---|---|")
    for name, median in zip(calls, medians, strict=True):
        print(f"| {name} | {median:.2f} | {median / medians[0]:.2f}× |")


def pytorch_calls():
    """A plan's call waits for its kernel, so its time includes the GPU's latency. PyTorch's only enqueues."""
    import torch

    g = wb.Graph()
    g.output("c", g.tensor("a", (64, 64), "f16") @ g.tensor("b", (64, 64), "f16"))
    plan, churned = (wb.plan(g, history=False) for _ in range(2))  # new addresses evict a plan's launches
    a, b, c, *others = (torch.ones(64, 64, dtype=torch.float16, device="cuda") for _ in range(19))
    alternating, unseen = itertools.cycle(others), itertools.cycle(a.repeat(4096, 1, 1).unbind())
    bound, stream = plan.bind(a=a, b=b, c=c), torch.cuda.current_stream()
    calls = {
        "`plan(a=, b=, c=)`": lambda: plan(a=a, b=b, c=c),
        "`plan(a=, b=)`, which allocates `c`": lambda: plan(a=a, b=b),
        "The same, with 16 tensors in turn as `a`": lambda: plan(a=next(alternating), b=b),
        "The same, with `a` at a new address each time": lambda: churned(a=next(unseen), b=b),
        "`torch.matmul`, and a wait": lambda: (torch.matmul(a, b), stream.synchronize()),
        "`torch.matmul`, with no wait": lambda: torch.matmul(a, b),
        "A bound call, with no wait": bound,
    }
    rounds = [[host_us(call) for call in calls.values()] for _ in range(ROUNDS // 4)]
    print("\n| Call on PyTorch tensors | Host µs |\n|---|---|")
    for name, column in zip(calls, zip(*rounds, strict=True), strict=True):
        print(f"| {name} | {statistics.median(column):.1f} |")


def waiting():
    print("\n| Kernel, µs | Busy wait, µs | Host latency, µs | Share of a core |\n|---|---|---|---|")
    for microseconds in (10, 1000, 20_000):
        args = {"done": np.zeros(1, np.int32), "microseconds": np.int32(microseconds)}
        kernel = wb.Kernel(SPIN, "spin", args=args, expect={"done": np.ones(1, np.int32)}, block=1, grid=1)
        knobs = {"runtime.busy_wait_us": [0, 100, 2_000_000]}
        for row in wb.sweep(
            kernel, knobs=knobs, strategy="exhaustive", history=False, progress=False
        ).frame.itertuples():
            busy_wait = json.loads(row.config)["runtime.busy_wait_us"]
            print(f"| {microseconds} | {busy_wait} | {row.host_latency_us:.0f} | {row.cpu_share:.0%} |")


if __name__ == "__main__":
    print(pycuda.autoprimaryctx.device.name())
    parts = {"bound": call_overhead, "pytorch": pytorch_calls, "waiting": waiting}
    for name in sys.argv[1:] or parts:
        parts[name]()
