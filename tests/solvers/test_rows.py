"""The row-wise solvers on hard rows, wherever they keep a row, and the check of such kernels."""

import json

import numpy as np
import pytest
from row_cases import ROW_CASES, layer_norm, rms_norm, softmax
from solver_cases import DTYPES, made_up_gpu

import workbench as wb
from workbench.engines.registry import find_device
from workbench.graph.fusion import problems_of
from workbench.graph.reference import reference_bounds, tolerance
from workbench.solvers.rows.cuda_layout import layout_of
from workbench.solvers.rows.cuda_rows import CudaRows

ANSWERS = {
    "softmax": softmax,
    "rms_norm": rms_norm,
    "layer_norm": layer_norm,
    "amax": lambda x: x.max(-1),
    "mean": lambda x: x.mean(-1),
}


def graph_of(op, shape, dtype="f32"):
    g = wb.Graph()
    g.output("y", g.node(op, g.tensor("x", shape, dtype), **{"axis" if op == "softmax" else "axes": -1}))
    return g


def hard_rows(length):
    x = np.random.default_rng(0).standard_normal((10, length)).astype(np.float32)
    x[0] += 1e4
    x[1] -= 1e4
    x[2] = 10000.1
    x[3, -1] = 1e4
    x[4, : length * 3 // 4] = -np.inf
    x[5] = -np.inf
    x[6, length // 2] = np.nan
    x[7, 0] = np.inf
    x[8] = 0
    return x


@pytest.mark.parametrize("op", ANSWERS)
def test_rows_far_from_zero_keep_their_digits_and_others_give_what_pytorch_does(engine, op):
    x = hard_rows(9001)
    # Its blocks, or its tasks, share each row, so some of them see only -inf.
    knobs = {"cuda_rows.split": 4} if engine == "cuda" else {"cpu_rows.split": find_device("cpu").threads}
    found = wb.plan(graph_of(op, x.shape), engine=engine, knobs=knobs, history=False)(x=x)["y"]
    with np.errstate(all="ignore"):
        expected = ANSWERS[op](x.astype(np.float64))
    np.testing.assert_allclose(found, expected, 1e-5, 1e-30 if op == "softmax" else 2e-6)
    assert op != "softmax" or not found[4, 0]


def test_empty_axes(engine):
    g = wb.Graph()
    x = g.tensor("x", (3, 0))
    results = {"mean": g.mean(x, 1), "amax": g.amax(x, 0), "norm": g.layer_norm(x), "soft": g.softmax(x)}
    for name, result in results.items():
        g.output(name, result)
    found = wb.plan(g, engine=engine, history=False)(x=np.zeros((3, 0), np.float32))
    assert [each.shape for each in found.values()] == [(3,), (0,), (3, 0), (3, 0)]
    assert np.isnan(found["mean"]).all()


def test_slices_are_read_and_a_concat_is_written_in_place(engine):
    g = wb.Graph()
    x = g.tensor("x", (5, 301))
    total = x[:, 3:103] + x[:, 201:]
    g.output("y", g.concat([g.rms_norm(total), total], 1))
    assert len(problems_of(g)) == 1
    values = np.random.default_rng(0).standard_normal((5, 301)).astype(np.float32)
    total = values[:, 3:103] + values[:, 201:]
    found = wb.plan(g, engine=engine, history=False)(x=values)["y"]
    np.testing.assert_allclose(found, np.hstack([rms_norm(total), total]), 1e-5)


# The threads, lanes, split, unroll and stash that keep a row in each place.
PLACES = {
    "shared-memory": (128, 32, 1, 2, 1),
    "read-again": (128, 32, 1, 2, 0),
    "cluster": (128, 64, 2, 2, 1),
    "two-launches": (128, 8, 16, 2, 0),
}


@pytest.mark.gpu
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", ["add-rms-norm-odd", "layer-norm-long-odd", "softmax-long-columns"])
def test_a_row_gives_the_same_answer_wherever_it_is_kept(name, place):
    case, names = ROW_CASES[name], ("threads", "lanes", "split", "unroll", "stash")
    if place == "cluster" and find_device("cuda").capability < 90:
        pytest.skip("Clusters need sm_90.")
    knobs = {f"cuda_rows.{knob}": value for knob, value in zip(names, PLACES[place], strict=True)}
    if name == "layer-norm-long-odd" and knobs["cuda_rows.stash"]:
        knobs |= {"cuda_rows.threads": 256, "cuda_rows.lanes": 256, "cuda_rows.unroll": 32}
    inputs = case.inputs()
    case.check(wb.plan(case.graph(), engine="cuda", knobs=knobs, history=False)(inputs), inputs)


@pytest.mark.gpu
@pytest.mark.parametrize("axis", [0, 1])
def test_offsets_pass_32_bits(axis):
    torch, shape = pytest.importorskip("torch"), (46349, 46344)
    g, again = wb.Graph(), wb.Graph()
    g.output("y", g.softmax(g.tensor("a", (shape[0], 1)) * g.tensor("b", (1, shape[1])), axis), dtype="bf16")
    again.output("y", again.amax(again.tensor("x", shape, "bf16"), axis))
    a, b = torch.randn(shape[0], 1, device="cuda"), torch.randn(1, shape[1], device="cuda")
    y = wb.plan(g, history=False)(a=a, b=b)["y"]
    expected = (a[-8:] * b if axis else a * b[:, -8:]).softmax(axis)
    torch.testing.assert_close((y[-8:] if axis else y[:, -8:]).float(), expected, rtol=2**-7, atol=1e-30)
    assert torch.equal(wb.plan(again, history=False)(x=y)["y"], y.amax(axis))


@pytest.mark.parametrize(
    ("capability", "shape"),
    [(90, (4096, 5)), (90, (4096, 4099)), (90, (512, 1 << 17)), (90, (256, 1 << 19)), (80, (2048, 1 << 15))],
)
@pytest.mark.parametrize("op", ["softmax", "layer_norm"])
def test_the_first_guess_reads_a_row_once_if_it_fits_on_chip(op, capability, shape):
    pytest.importorskip("cuda.bindings")
    solver, device, (problem,) = CudaRows(), made_up_gpu(capability), problems_of(graph_of(op, shape, "bf16"))
    config = solver.guess(problem, device, solver.space(problem, device))[0]
    layout = layout_of(problem, device, solver.settings(config))
    assert layout.split <= layout.largest_cluster and (layout.rounds == 1 or layout.stash)


PLAIN = """
#ifdef __CUDACC__
extern "C" __global__
#endif
void plain(float* y, const float* x) {
  for (int row = 0; row < ROWS; row++, x += LENGTH, y += LENGTH) {
    double sum = 0, total = 0;
    float largest = FAULT == 2 ? 0 : x[0], squares = 0;
    for (int i = 0; i < LENGTH; i++) sum += x[i], squares += x[i] * x[i];
    for (int i = 0; i < LENGTH - (FAULT == 3); i++) largest = fmaxf(largest, x[i]);
    if (FAULT == 4 && isinf(x[0]) && x[0] < 0) total = expf(x[0] - x[0]);
    const float mean = sum / LENGTH, centre = !IS_SOFTMAX ? mean : FAULT == 1 ? 0 : largest;
    for (int i = 0; i < LENGTH; i++) y[i] = IS_SOFTMAX ? expf(x[i] - centre) : x[i] - centre;
    for (int i = 0; i < LENGTH; i++) total += IS_SOFTMAX ? y[i] : y[i] * y[i];
    const float variance = FAULT == 1 ? squares / LENGTH - mean * mean : total / LENGTH;
    for (int i = 0; i < LENGTH; i++) y[i] /= IS_SOFTMAX ? total : sqrtf(variance + (FAULT == 2 ? 0 : 1e-5f));
  }
}"""
FAULTS = {
    "softmax": {
        1: "no maximum",
        2: "a maximum that starts at 0",
        3: "a maximum that misses the end",
        4: "an online sum whose first maximum is -inf",
    },
    "layer_norm": {1: "E[x²] - E[x]²", 2: "no eps"},
}


class Plain(wb.Solver):
    """A textbook kernel, with faults that normal values do not show."""

    id = "plain"

    def __init__(self, engine):
        self.engine = engine

    def refusal(self, problem, device):
        return None

    def space(self, problem, device):
        return wb.Space([self.knob("fault", [0, *FAULTS[problem.operation]])])

    def solution(self, problem, device, config):
        (rows, length), is_c = problem.output.shape, self.engine == "cpu"
        defines = {"ROWS": rows, "LENGTH": length, "IS_SOFTMAX": problem.operation == "softmax"}
        name, text = ("plain.c", "#include <math.h>" + PLAIN) if is_c else ("plain.cu", PLAIN)

        def factory(kernels):
            def launches(params):
                return [kernels[0].bind(params.outputs[0], params.inputs[0], stream=params.stream)]

            return wb.Invoker(launches)

        source = wb.KernelSource(name, text, "plain", defines=self.defines(config) | defines)
        return wb.Solution([source], factory)


@pytest.mark.parametrize(("op", "rows"), [("softmax", 1), ("layer_norm", 9)])
def test_a_sweep_finds_kernels_that_are_right_only_near_zero_wrong(engine, op, rows):
    wb.register_solver(Plain(engine))
    try:
        options = {"engine": engine, "solver": "plain", "baseline": False, "progress": False}
        frame = wb.sweep(graph_of(op, (rows, 200)), **options).frame
    finally:
        wb.unregister_solver("plain")
    statuses = {json.loads(row.config)["plain.fault"]: row.status for row in frame.itertuples()}
    assert statuses == {0: "ok"} | dict.fromkeys(FAULTS[op], "wrong")
    assert frame[frame.status == "wrong"].message.str.contains("These inputs had a row").sum() >= 1


def one_pass_layer_norm(x):
    mean = x.mean(-1, keepdims=True)
    return (x - mean) / np.sqrt((x * x).mean(-1, keepdims=True) - mean * mean + np.float32(1e-5))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("op", "naive"),
    [
        ("layer_norm", one_pass_layer_norm),
        ("softmax", lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True)),
        ("rms_norm", lambda x: rms_norm(x, eps=0)),
        ("amax", lambda x: x.max(-1, initial=0)),
    ],
)
def test_in_each_dtype_the_hard_rows_pass_a_sound_f32_formula_and_fail_a_naive_one(op, naive, dtype):
    (problem,), rng = problems_of(graph_of(op, (6, 3000), dtype)), np.random.default_rng(0)
    x = rng.standard_normal((6, 3000)).astype(DTYPES[dtype])

    def passes(formula):
        bounds = reference_bounds(problem, [x], tolerance(problem))
        with np.errstate(all="ignore"):
            y = formula(x.astype(np.float32)).astype(x.dtype)
            return ((bounds.low <= y) & (y <= bounds.high)).all()

    assert passes(naive)
    problem.op.stress(problem.call, [x], 0, rng)
    assert passes(ANSWERS[op]) and not passes(naive)
