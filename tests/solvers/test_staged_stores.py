"""cuda_wgmma's staged stores of 8-bit, 32-bit and unaligned outputs. A sweep checks every element."""

import pytest
from solver_cases import made_up_gpu

import workbench as wb
from workbench.engines.compiling import compile_all
from workbench.engines.device import Device, cuda_arch
from workbench.workloads.search_spaces import Request


def product(inputs, output, m, n, k=256, batch=(), layout="ba", bias=False):
    g = wb.Graph()
    y = g.tensor("a", (*batch, m, k), inputs) @ g.tensor("b", (k, n), inputs, layout=layout)
    g.output("y", g.relu(y + g.tensor("bias", (n,))) if bias else y, dtype=output)
    return g


def strided_gradient():
    g = wb.Graph()
    dy, w = (
        g.tensor("dy", (3, 64, 6, 6), "f16", layout="nhwc"),
        g.tensor("w", (64, 96, 3, 3), "f16", layout="nhwc"),
    )
    g.output("dx", g.conv_dgrad(dy, w, (3, 96, 13, 13), stride=2), dtype="f32")
    return g


GRAPHS = {
    "to-f32": product("bf16", "f32", 300, 204, batch=(2,), bias=True),
    "to-s32": product("s8", "s32", 130, 1000, k=2048),
    "to-s8": product("s8", "s8", 700, 400, bias=True),
    "to-fp8": product("f8_e4m3", "f8_e4m3", 1100, 2064),
    "to-fp8-along-n": product("f16", "f8_e5m2", 200, 336, layout="ab"),
    "odd-rows": product("bf16", "bf16", 300, 1001, batch=(2,), bias=True),
    "even-rows": product("f16", "f16", 130, 502, bias=True),
    "odd-rows-of-f32": product("bf16", "f32", 200, 333),
    "odd-rows-of-s8": product("s8", "s8", 200, 333, bias=True),
    "to-f32-without-a-map": strided_gradient(),
}
STAGED = {"cuda_wgmma.staged": [1]}


@pytest.mark.parametrize("name", ["to-fp8", "odd-rows", "to-f32-without-a-map"])
def test_it_compiles_without_spills(name):
    hopper = {"capability": 90, "sm_count": 132, "shared_memory": 227 << 10, "memory": 80 << 30}
    device = Device("cuda", "Hopper", cuda_arch(90), compiler="NVRTC", **hopper)
    catalog = Request.of(GRAPHS[name], solver="cuda_wgmma").catalog(device)
    ((each,),) = (task.search_spaces for task in catalog.tasks(catalog.check(STAGED)))
    (binary,) = compile_all(each.solver.solution(each.problem, device, each.guesses[0]).kernels, device)
    assert " 0 bytes spill stores" in binary.log and "Performance" not in binary.log


@pytest.mark.parametrize(("n", "staged"), [(3, 0), (50257, 1)])
def test_only_long_odd_rows_are_staged_by_default(n, staged):
    catalog = Request.of(product("bf16", "bf16", 777, n), solver="cuda_wgmma").catalog(made_up_gpu(90))
    assert catalog.search_spaces[0][0].guesses[0]["cuda_wgmma.staged"] == staged


@pytest.mark.gpu
@pytest.mark.parametrize("name", GRAPHS)
def test_every_config_passes_its_check(name):
    options = {"solver": "cuda_wgmma", "strategy": "random", "seed": 0, "baseline": False, "progress": False}
    frame = wb.sweep(GRAPHS[name], knobs=STAGED, budget=12, **options).frame
    assert frame.status.tolist() == ["ok"] * 12, frame.message.dropna().tolist()
