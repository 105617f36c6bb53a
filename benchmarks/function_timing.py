"""One copy kernel of about 10 µs, timed as a wb.Kernel and as a wb.Function. It needs a GPU and CuPy.

Run it as `python benchmarks/function_timing.py [--hot] [--torch]`. It takes about 10 s, or 20 s with --torch,
which also launches the kernel on PyTorch's tensors and streams.
"""

import argparse
import functools

import cupy
import numpy as np

import workbench as wb
from workbench.space.knobs import config_of

SOURCE = """extern "C" __global__ void copy(float4* y, const float4* x) {
  const int i = blockIdx.x * 256 + threadIdx.x;
  y[i] = x[i];
}"""
COUNT = 12 << 18
BLOCKS = COUNT // 1024
COPY = cupy.RawKernel(SOURCE, "copy")
STREAMS = ["default", "non-blocking", "made in each call"]


@functools.cache
def kept(make):
    return make()


def non_blocking():
    return cupy.cuda.Stream(non_blocking=True)


def with_cupy(y, x, stream):
    makers = {"default": lambda: cupy.cuda.Stream.null, "non-blocking": lambda: kept(non_blocking)}
    with makers.get(stream, non_blocking)():
        COPY((BLOCKS,), (256,), (y, x))


def with_torch(y, x, stream):
    import torch

    makers = {"default": torch.cuda.default_stream, "non-blocking": lambda: kept(torch.cuda.Stream)}
    with cupy.cuda.ExternalStream(makers.get(stream, torch.cuda.Stream)().cuda_stream):
        COPY((BLOCKS,), (256,), (np.uint64(y.data_ptr()), np.uint64(x.data_ptr())))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hot", action="store_true")
    parser.add_argument("--torch", action="store_true")
    options = parser.parse_args()
    x = np.random.default_rng(0).standard_normal(COUNT, np.float32)
    libraries = {"CuPy": (with_cupy, cupy.asarray)}
    if options.torch:
        import torch

        libraries["PyTorch"] = with_torch, lambda values: torch.from_numpy(values).cuda()

    def trials(subject):
        cache = "hot" if options.hot else "cold"
        frame = wb.sweep(subject, strategy="exhaustive", cache=cache, history=False, progress=False).frame
        assert (frame.status == "ok").all(), frame.message.tolist()
        return frame.to_dict("records")

    check = {"outputs": "y", "expect": {"y": x}}
    (kernel,) = trials(wb.Kernel(SOURCE, "copy", args={"y": 0 * x, "x": x}, block=256, grid=BLOCKS, **check))
    print(f"{kernel['device']}, {kernel['timing_method']}\n")
    print("| Timed as | Stream | µs | Against the kernel | Host µs a call |\n|---|---|--:|--:|--:|")
    print(f"| `wb.Kernel` | | {kernel['time_us']:.2f} | | |")
    for name, (function, move) in libraries.items():
        args = {"y": move(0 * x), "x": move(x)}
        for row in trials(wb.Function(function, args, knobs={"stream": STREAMS}, **check)):
            figures = (
                f"{row['time_us']:.2f} | {row['time_us'] / kernel['time_us'] - 1:+.1%} | {row['host_us']:.0f}"
            )
            print(f"| `wb.Function`, {name} | {config_of(row)['stream']} | {figures} |")


if __name__ == "__main__":
    main()
