"""The parameters' places in a cubin, against C's layout and, on a GPU, against the driver's own answer."""

import itertools

import numpy as np
import pytest
from test_contract import CASES, CLAIMS, SOLVERS, configs_to_try

import workbench as wb
from workbench.engines.compiling import compile_all
from workbench.engines.cuda.compiler import compile_cuda
from workbench.engines.cuda.cubin import parameter_layout
from workbench.engines.registry import find_device, open_engine
from workbench.engines.sources import KernelSource, shipped_source
from workbench.graph.fusion import problems_of
from workbench.workloads.graph.device_reference import reference_sources

pytest.importorskip("cuda.bindings")

SIGNATURES = {
    "": [],
    "char a, double b, short c, float *d, int e": ["i1", "f8", "i2", "u8", "i4"],
    "bool a, Floats<3> b, long long c": ["?", "3f4", "i8"],
    "int a, Floats<1000> b, char c": ["i4", "1000f4", "i1"],
}
OVER_4_KIB = {"int a, Floats<5000> b, char c": ["i4", "5000f4", "i1"]}
TENSOR_MAP = "const __grid_constant__ TensorMap map, int n"


def source_with(parameters):
    text = f"""
    template <int N> struct Floats {{ float values[N]; }};
    struct alignas(64) TensorMap {{ char opaque[128]; }};
    __global__ void before(int) {{}}
    namespace {{ template <int N> __global__ void kernel({parameters}) {{}} }}
    __global__ void after(double, double) {{}}"""
    return KernelSource("kernel.cu", text, "kernel<3>")


@pytest.mark.parametrize("arch", ["sm_75", "sm_90a", "sm_120"])
@pytest.mark.parametrize(("parameters", "types"), (SIGNATURES | OVER_4_KIB).items())
def test_plain_parameters_lie_as_in_a_c_struct(arch, parameters, types):
    struct = np.dtype([("", type) for type in types], align=True)
    cubin, symbol, _ = compile_cuda(source_with(parameters), arch)
    assert parameter_layout(cubin, symbol) == [(at, type.itemsize) for type, at in struct.fields.values()]


def test_a_tensor_map_is_aligned_in_the_constant_bank():
    """Hopper's parameters start at byte 0x210 of it."""
    cubin, symbol, _ = compile_cuda(source_with(TENSOR_MAP), "sm_90a")
    assert parameter_layout(cubin, symbol) == [(48, 128), (176, 4)]
    with pytest.raises(wb.Error, match="no kernel named other"):
        parameter_layout(cubin, "other")


@pytest.mark.gpu
def test_the_driver_agrees_on_every_shipped_kernel():
    from cuda.bindings import driver

    from workbench.engines.cuda.driver import checked

    if checked(driver.cuDriverGetVersion()) < 12040:
        pytest.skip("cuFuncGetParamInfo needs CUDA 12.4")
    device = find_device("cuda")
    sources = [*map(source_with, [*SIGNATURES, *OVER_4_KIB, TENSOR_MAP])]
    for entry in ("flush_cache", "hold_stream", "fill_normal", "checksum", "compare"):
        sources.append(shipped_source("cuda/runtime/meter.cu", entry))
    for solver in (solver for solver in SOLVERS if solver.engine == "cuda"):
        for name in CLAIMS[solver.id][1]:
            (problem,) = problems_of(CASES[name].graph())
            if solver.refusal(problem, device) is None:
                (config,) = configs_to_try(solver, problem, device, 0)
                sources += [
                    *solver.solution(problem, device, config).all_kernels,
                    *reference_sources(problem),
                ]
    with open_engine(device).active():
        for binary in compile_all(sources, device):
            cubin = binary.path.read_bytes()
            module = checked(driver.cuModuleLoadData(cubin))
            function = checked(driver.cuModuleGetFunction(module, binary.symbol.encode()))
            answers = (driver.cuFuncGetParamInfo(function, index) for index in itertools.count())
            told = [answer[1:] for answer in itertools.takewhile(lambda answer: not answer[0], answers)]
            checked(driver.cuModuleUnload(module))
            assert parameter_layout(cubin, binary.symbol) == told, binary.symbol
