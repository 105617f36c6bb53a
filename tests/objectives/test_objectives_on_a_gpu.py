"""Sustained time and energy on a real card. Other programs may share it, so only wide bounds are asserted."""

import numpy as np
import pytest

import workbench as wb

pytestmark = pytest.mark.gpu

X = np.linspace(0, 1, 1 << 20, dtype=np.float32)
SOURCE = """
__global__ void add(float *y, const float *x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float v = x[i];
    for (int r = 0; r < WORK; r++) asm volatile("fma.rn.f32 %0, %0, 0f3F800000, 0f00000000;" : "+f"(v));
    y[i] = KEEP * (KEEP ? y[i] : 0) + v;
}"""
# The time limit shortens each trial's settling.
BRIEF = {"strategy": "exhaustive", "progress": False, "timeout": 3}


def adding(in_place):
    args = {"y": np.ones_like(X), "x": X, "n": X.size}
    source = f"#define KEEP {int(in_place)}\n{SOURCE}"
    launch = {"block": 256, "grid": X.size // 256, "outputs": None if in_place else "y"}
    return wb.Kernel(
        source, "add", args=args, knobs={"WORK": [500, 4000]}, expect={"y": X + in_place}, **launch
    )


@pytest.mark.parametrize("in_place", [False, True])
def test_more_work_takes_more_energy_and_is_only_glanced_at(in_place):
    result = wb.sweep(adding(in_place), objective="energy", **BRIEF)
    light, heavy = result.frame.itertuples()
    print(result, result.frame[["time_us", "energy_j", "energy_error", "power_w", "sampling"]])
    assert (light.status, heavy.status) == ("ok", "ok") and result.best.config[0] == light.config
    assert heavy.energy_j > 1.5 * light.energy_j and heavy.energy_error > 0.1
    assert (light.sampling, heavy.sampling) == ("final", "loser")
    assert 5 < light.power_w < 2000 and light.objective_value == light.energy_j


def test_a_graph_and_its_baseline_run_back_to_back():
    graph = wb.Graph()
    graph.output("y", graph.tensor("a", (1024, 1024), "f16") @ graph.tensor("b", (1024, 1024), "f16"))
    result = wb.sweep(graph, engine="cuda", objective="sustained", budget=1, progress=False, timeout=20)
    print(result)
    assert list(result.frame.status) == ["ok", "ok"] and result.best.baseline_value[0] > 0


def test_a_function_is_metered_on_its_own_stream():
    cupy = pytest.importorskip("cupy")
    kept = []

    def add(y, x, passes):
        kept[:] = kept or [cupy.cuda.Stream(non_blocking=True)]
        with kept[0]:
            for _ in range(passes):
                y += x

    args = {"y": cupy.zeros(1 << 24, "f"), "x": cupy.zeros(1 << 24, "f") + 1}
    function = wb.Function(add, args, knobs={"passes": [1, 8]}, verify=lambda y, passes: bool(y[0] == passes))
    result = wb.sweep(function, objective=lambda row: row["energy_j"] * row["time_us"], **BRIEF)
    one, eight = result.frame.itertuples()
    print(result, result.frame[["time_us", "energy_j", "energy_error", "power_w", "sampling", "message"]])
    assert (one.status, eight.status) == ("ok", "ok") and eight.energy_j > 2 * one.energy_j
