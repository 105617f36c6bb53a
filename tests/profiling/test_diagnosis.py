"""Each slowed kernel's cause is named first, and neither its twin nor a fast kernel of ours is accused."""

from dataclasses import replace

import numpy as np
import pytest
from profiling.slowed_kernels import CASES, FAST, HELD_OUT, pages, recorded

import workbench as wb
from workbench.engines.cuda.backend import CUDA, H100
from workbench.engines.cuda.compiler import find_disassembler
from workbench.engines.cuda.nvrtc import nvrtc_name
from workbench.profiling.knobs import knobs_by_topic
from workbench.profiling.lines import with_places
from workbench.workloads.search_spaces import Request

EACH_CASE = pytest.mark.parametrize("case", CASES + HELD_OUT, ids=lambda case: case.name)
TRUE_CAUSES = {"matmul_unaligned": ["uncoalesced"]}  # as recorded, with staged=0


def replayed(name):
    if name not in pages():
        pytest.skip(f"{name} is not recorded. On a GPU, run benchmarks/profile_times.py fixtures")
    return wb.Profile([recorded(name)])


@EACH_CASE
def test_recorded_counters_name_the_cause(case):
    mended, slow = (replayed(name) for name in case.names)
    assert slow.causes[0] == case.cause and slow.sentences[0] == slow.findings[0].sentence
    assert mended.causes == []


@pytest.mark.parametrize("name", FAST)
def test_recorded_counters_accuse_no_fast_kernel(name):
    assert replayed(name).causes == TRUE_CAUSES.get(name, [])


@EACH_CASE
def test_an_estimated_share_is_near_what_mending_saves(case):
    mended, slow = map(replayed, case.names)
    saved = 1 - mended.frame.profiled_us[0] / slow.frame.profiled_us[0]
    assert slow.findings[0].share == pytest.approx(saved, abs=0.25)


def test_the_figures_are_what_the_code_implies():
    def figures(name):
        return replayed(name).frame.iloc[0]

    assert figures("scale_matrix-slow").load_coalescing == 4 / 32  # a float of each sector
    assert figures("transpose-slow").bank_conflicts == (1 + 32) / 2  # a clean store, and a load from one bank
    assert figures("add_one-slow")[["blocks", "threads"]].tolist() == [8, 256]
    assert figures("four_ways-slow").active_lanes == pytest.approx(8, abs=1)
    assert figures("many_states-slow").local_bytes > 0 == figures("many_states-mended").local_bytes
    assert figures("matmul_4096").tensor_pipe > 0.8 and sum(figures("matmul_1_row").stalls.values()) <= 1


def test_the_knobs_are_traced_through_a_users_code():
    code = """
    #define WIDTH (32 + EXTRA)
    __global__ void __launch_bounds__(256, RESIDENT) f(float *y, const float *x) {  // not OTHER
        __shared__ float tile[32][WIDTH];
        float sums[ITEMS];
        int step = STEP, at = threadIdx.x * step;
        if (threadIdx.x % GROUP) tile[0][0] = x[at];
    #if EARLY
        atomicAdd(y, 1);
    #endif
    }"""
    names = ("EXTRA", "RESIDENT", "ITEMS", "STEP", "GROUP", "EARLY", "OTHER")
    found = knobs_by_topic(dict.fromkeys(names, 1), "f", code)
    assert found["bank conflicts"] == ["EXTRA"] and found["spills"] == ["ITEMS", "RESIDENT"]
    assert found["uncoalesced"][0] == "STEP" and found["divergence"] == ["GROUP"]
    assert found["atomics"] == ["EARLY"] and "OTHER" not in str(found)


def test_a_knob_is_known_by_the_grid_or_the_flag_that_it_changes():
    kernel = wb.Kernel(
        "__global__ void f(float *y) { y[threadIdx.x] = 1; }",
        "f",
        args={"y": np.zeros(64, np.float32)},
        knobs={"A": [1, 2], "B": [32, 64], "C": [32, 64]},
        grid="A",
        block="B",
        flags="--maxrregcount={C}",
    )
    request, device = Request.of(kernel), CUDA.compile_target()
    (space,) = request.applicable(request.program.workloads[0], device)
    found = knobs_by_topic(space.guesses[0], "f", kernel.source_text(), space)
    assert found == {"too few blocks": ["A"], "block size": ["B"], "spills": ["C"]}


def test_the_line_of_an_instruction_is_found():
    if not find_disassembler() or nvrtc_name() != "NVRTC 13.0":
        pytest.skip("The recorded offsets are NVRTC 13.0's, and reading them takes nvdisasm")
    (case,) = (each for each in CASES if each.name == "transpose")
    kernel, (launch,) = case.kernel(), recorded(case.names[1]).launches
    problem, solver = kernel.read()
    sources = solver.solution(problem, device := replace(H100, compiler=nvrtc_name()), {"SLOW": 1}).kernels
    moved = replace(launch, culprits={"bank conflicts": (0, "LDS")})
    assert with_places(moved, sources, device).places == {}
    file, line = with_places(launch, sources, device).places["bank conflicts"].split(":")
    assert (
        file == "bank_conflicts.cu"
        and "= tile[threadIdx.x]" in kernel.source_text().splitlines()[int(line) - 1]
    )


def test_the_knob_that_gained_most_in_the_history_comes_first():
    config = {"s.block_m": 128, "s.split_k": 1}
    rows = [
        {"config": f'{{"s.block_m": {block}, "s.split_k": {split}}}', "time_us": time}
        for block, split, time in [(128, 1, 10), (64, 1, 5), (128, 2, 9)]
    ]
    assert knobs_by_topic(config, "s")["too few blocks"] == ["split_k", "block_m"]
    assert knobs_by_topic(config, "s", trials=rows)["too few blocks"] == ["block_m", "split_k"]


def counted(*subjects):
    made = wb.profile(*subjects)
    if any("No counters could be read" in note for note in made.notes):
        pytest.skip(made.notes[0])
    return made


@pytest.mark.gpu
@EACH_CASE
def test_the_gpu_names_the_cause(case):
    kernel = case.kernel()
    both = counted(*(wb.plan(kernel, knobs={"SLOW": slow}) for slow in (1, 0)))
    assert both.first.causes[0] == case.cause and both.second.causes == []


@pytest.mark.gpu
@pytest.mark.parametrize("name", FAST)
def test_the_gpu_accuses_no_fast_kernel(name):
    graph, solver = FAST[name]()
    if solver not in {id.partition(".")[0] for id in wb.knobs(graph)}:
        pytest.skip(f"{solver} does not run on this GPU")
    assert counted(wb.plan(graph, solver=solver)).causes == []


@pytest.mark.gpu
def test_each_problem_of_a_plan_gets_its_own_launches():
    g = wb.Graph()
    a, b = (g.tensor(name, (1024, 1024), "f16") for name in "ab")
    g.output("y", g.softmax(a @ b))
    plan = wb.plan(g)
    frame = counted(plan).frame.groupby("problem", sort=False).tensor_pipe.max()
    assert frame.index.tolist() == plan.problems and frame.iloc[0] > 0.1 > frame.iloc[1]


@pytest.mark.gpu
def test_a_triton_trial_names_the_knob_that_sets_its_grid():
    triton = pytest.importorskip("triton")
    import triton.language as tl

    @triton.jit
    def add_one(y, x, STEPS: tl.constexpr):
        for step in range(STEPS):
            at = (tl.program_id(0) * STEPS + step) * 1024 + tl.arange(0, 1024)
            tl.store(y + at, tl.load(x + at) + 1)

    x = np.ones(1 << 22, np.float32)
    options = {"knobs": {"STEPS": [512, 1]}, "grid": lambda META: (4096 // META["STEPS"],)}
    result = wb.sweep(wb.Kernel(add_one, args={"y": 0 * x, "x": x}, expect=x + 1, **options), progress=False)
    both = counted(result.frame[result.frame.is_default], result)
    assert both.notes == [] and both.second.causes == []
    assert (both.first.causes, both.first.findings[0].knobs) == (["too few blocks"], ["STEPS"])


@pytest.mark.gpu
def test_a_function_on_the_gpu_has_each_of_its_launches_counted():
    cupy = pytest.importorskip("cupy")
    function = wb.Function(lambda x: cupy.exp(x) + 1, args={"x": cupy.ones(1 << 22, np.float32)})
    assert len(counted(wb.plan(function)).frame) == 2


@pytest.mark.gpu
def test_a_baseline_can_be_set_beside_a_winner():
    pytest.importorskip("torch")
    result = wb.sweep(FAST["matmul_1024"]()[0], budget=1, progress=False)
    both = counted(result.frame[result.frame.is_baseline], result)
    assert both.notes == [] and (both.frame.groupby("side").tensor_pipe.max() > 0.1).all()
