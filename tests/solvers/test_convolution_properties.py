"""Random convolutions: the forms that kernels are given, the CPU's results, and on a GPU, PyTorch's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from image_cases import LAYERS, Layer
from solver_cases import DTYPES, made_up_gpu

import workbench as wb
from workbench.graph.fusion import problems_of
from workbench.lowering.packing import Packed, as_matrices
from workbench.lowering.registry import LOWERINGS, descriptor_of
from workbench.solvers.gemm.packed import CudaGrouped, CudaRepack
from workbench.solvers.registry import BUILT_IN
from workbench.workloads.search_spaces import Request

DIRECTIONS = ("conv", "dgrad", "wgrad")


@st.composite
def layers(draw, widths=(1, 2, 3, 8), group_counts=(1, 1, 2, 3)):
    rank, groups = draw(st.integers(1, 3)), draw(st.sampled_from(group_counts))
    axes = []
    for _ in range(rank):
        taps, stride, dilation = (
            draw(st.integers(1, 3)),
            draw(st.integers(1, 4)),
            draw(st.sampled_from([1, 1, 2, 3])),
        )
        before, after = draw(st.integers(0, 4)), draw(st.integers(-1, 3))
        size = max((taps - 1) * dilation + 1 - before - after, 1) + draw(st.integers(0, 9 // rank))
        axes.append((size, taps, stride, (before, after), dilation))
    sizes, taps, *options = zip(*axes, strict=True)
    channels, filters = draw(st.sampled_from(widths)), draw(st.sampled_from(widths))
    x = (draw(st.integers(1, 2)), groups * channels, *sizes)
    return Layer(x, (groups * filters, channels, *taps), *options, groups)


layouts = st.lists(st.sampled_from(["abx", "axb"]), min_size=3, max_size=3).map(":".join)


def run_form(gemm, memory):
    """What any kernel must make of a form. `memory` has flat arrays, by name or by workspace offset."""
    loops = [loop for axis in gemm.axes for loop in axis]
    values = dict(zip(loops, np.indices([loop.size for loop in loops], sparse=True), strict=True))
    shape = [loop.size for loop in loops]

    def number(expr):
        return np.broadcast_to(sum((values[d] * step for d, step in expr.steps), expr.start), shape)

    def locate(tensor):
        inside = np.ones(shape, bool)
        for position, size, _ in tensor.limits:
            inside &= (number(position) >= 0) & (number(position) < size)
        return tensor.name if tensor.scratch_at is None else tensor.scratch_at, number(tensor.offset), inside

    terms = 1
    for key, offset, inside in map(locate, gemm.operands or gemm.epilogue_inputs):
        assert (offset[inside] >= 0).all()
        terms = terms * np.where(inside, memory[key][np.where(inside, offset, 0)], 0)
    summed = tuple(range(-len(gemm.axes.k), 0))
    key, offset, inside = locate(gemm.out)
    first = (..., *[0] * len(summed))
    written = offset[first][inside[first]]
    assert len(set(written.tolist())) == written.size
    memory.setdefault(key, np.full(written.max() + 1, np.nan))[written] = np.sum(terms, summed)[inside[first]]


def check_forms(case, forms_of):
    (problem,), inputs = problems_of(case.graph()), [array.astype(float) for array in case.inputs().values()]
    expected = case.answer(*inputs)
    np.testing.assert_allclose(problem.op.evaluate(problem.call, *inputs), expected, atol=1e-12)
    for packed in filter(None, forms_of(problem, LOWERINGS[problem.operation])):
        memory = {f"x{i}": spec.flatten(inputs[i]) for i, spec in enumerate(problem.inputs)}
        memory["out"] = np.full(problem.output.size, np.nan)
        for gemm in (*packed.copies, packed.gemm):
            run_form(gemm, memory)
        np.testing.assert_allclose(problem.output.view(memory["out"]), expected, atol=1e-12)


@settings(max_examples=150)
@given(layers(), st.sampled_from(DIRECTIONS), layouts)
def test_every_form_of_a_convolution_is_its_definition(layer, direction, tags):
    def forms_of(problem, lowering):
        plain = descriptor_of(problem)
        matrices = [as_matrices(plain, dtypes) for dtypes in (None, ("f16", "f16"))]
        return [Packed(plain), *matrices, lowering.repacked(problem)]

    check_forms(layer.case(direction, "f32", tags), forms_of)


@settings(max_examples=60)
@given(layers(widths=(1, 2, 4), group_counts=(8, 16)), st.sampled_from(DIRECTIONS), layouts)
def test_merged_groups_give_the_same_convolution(layer, direction, tags):
    def forms_of(problem, lowering):
        merged = lowering.with_groups_merged(problem, 8)
        assert merged.gemm.batch < descriptor_of(problem).batch
        return [merged]

    check_forms(layer.case(direction, "f32", tags), forms_of)


@pytest.mark.parametrize(
    ("capability", "groups", "width", "merged_width"),
    [
        (90, 32, 4, 64),
        (90, 32, 32, 64),
        (90, 6, 8, 48),
        (90, 14, 8, 16),
        (90, 8, 24, None),
        (80, 32, 4, 16),
        (75, 32, 8, 16),
        (90, 32, 64, None),
        (80, 32, 16, None),
        (90, 64, 1, None),
        (90, 3, 3, None),
        (90, 1, 8, None),
    ],
)
def test_narrow_groups_are_merged_until_they_fill_a_tile(capability, groups, width, merged_width):
    layer = Layer.of((2, groups * width, 14, 14), (groups * width, width, 3, 3), groups=groups)
    (problem,), device = problems_of(layer.case("conv", "f16").graph()), made_up_gpu(capability)
    assert bool(CudaGrouped().refusal(problem, device)) == (merged_width is None)
    assert CudaGrouped().packed(problem, device).gemm.n == merged_width or merged_width is None


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(("capability", "groups"), [(90, 32), (90, 14), (80, 32), (75, 32)])
def test_untuned_plans_merge_narrow_groups(capability, groups, direction):
    layer = Layer.of((2, groups * 8, 14, 14), (groups * 8, 8, 3, 3), groups=groups)
    catalog = Request.of(layer.case(direction, "f16").graph(), "cuda").catalog(made_up_gpu(capability))
    (spaces,) = catalog.search_spaces
    assert spaces[0].solver.id == "cuda_grouped"


@pytest.mark.parametrize(
    ("channels", "stride", "tags", "narrowest"),
    [
        (3, 2, "axb", 16),
        (8, 1, "axb", 16),
        (32, 1, "abx", 16),
        (32, 1, "abx:axb:axb", 64),
        (64, 1, "abx", 64),
    ],
)
def test_a_data_gradient_copies_its_filters_so_that_narrow_tiles_fit(channels, stride, tags, narrowest):
    layer = Layer.of((8, channels, 56, 56), (64, channels, 7, 7), stride, 3)
    (problem,) = problems_of(layer.case("dgrad", "f16", tags).graph())
    space = CudaRepack().space(problem, made_up_gpu(90))
    assert space.columns(space.listing.points)["block_n"].min() == narrowest


@settings(max_examples=40)
@given(layers(widths=(1, 3, 8, 24, 64)), st.sampled_from(DIRECTIONS), layouts, st.sampled_from([75, 80, 90]))
def test_every_gpu_has_a_deterministic_solution_without_workspace(layer, direction, tags, capability):
    pytest.importorskip("cuda.bindings")
    (problem,), device = problems_of(layer.case(direction, "f16", tags).graph()), made_up_gpu(capability)
    sizes = {}
    for solver in BUILT_IN:
        if solver.engine == "cuda" and not solver.refusal(problem, device):
            config = solver.guess(problem, device, solver.space(problem, device))[0]
            sizes[solver.id] = solver.solution(problem, device, config).workspace_for_any_call
            assert solver.is_deterministic and sizes[solver.id] == solver.workspace_size(
                problem, device, config
            )
    assert sizes["cuda_direct"] == 0 and "cuda_simt" in sizes


@pytest.mark.parametrize("direction", ["conv", "dgrad"])
def test_a_solver_that_copies_guesses_with_and_without_ping_pong(direction):
    layer, device = Layer.of((50, 3, 224, 224), (64, 3, 7, 7), 2, 3), made_up_gpu(90)
    (problem,), solver = problems_of(layer.case(direction, "f16").graph()), CudaRepack()
    guesses = solver.guess(problem, device, solver.space(problem, device))
    assert {each["cuda_repack.pingpong"] for each in guesses[:2]} == {0, 1}


def three_directions(layer, dtype, tag):
    g = wb.Graph()
    x, w, dy = (
        g.tensor(name, shape, dtype, layout=tag)
        for name, shape in (("x", layer.x), ("w", layer.w), ("dy", layer.y))
    )
    g.output("y", g.conv(x, w, dtype="f32", **layer.options))
    g.output("dx", g.conv_dgrad(dy, w, layer.x, dtype="f32", **layer.options))
    g.output("dw", g.conv_wgrad(x, dy, layer.w, dtype="f32", **layer.options))
    g.output("db", g.sum(dy, (0, *range(2, len(layer.y))), dtype="f32"))
    return g


@pytest.mark.parametrize("engine", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@settings(max_examples=6)
@given(layers(widths=(1, 3, 8, 64)), st.sampled_from(["abx", "axb"]))
def test_the_gradients_are_the_adjoints_of_the_convolution(engine, layer, tag):
    rng = np.random.default_rng(0)
    x, w, dy = (rng.standard_normal(shape).astype(np.float16) for shape in (layer.x, layer.w, layer.y))
    found = wb.plan(three_directions(layer, "f16", tag), engine=engine, history=False)(x=x, w=w, dy=dy)
    np.testing.assert_allclose(
        found["y"], layer.contract("y", x=x.astype(float), w=w.astype(float)), atol=2e-3
    )
    products = [
        np.vdot(found[name].astype(float), other.astype(float))
        for name, other in (("y", dy), ("dx", x), ("dw", w))
    ]
    assert products == pytest.approx([products[0]] * 3, abs=1e-4 * float(np.linalg.norm(found["y"])) + 1e-9)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name", ["3x3", "1d", "3d", "grouped", "narrow-groups", "stem", "channels-first", "depthwise"]
)
def test_all_directions_agree_with_pytorchs_autograd(name):
    torch = pytest.importorskip("torch")
    layer, dtype, tag = LAYERS[name]
    graph = three_directions(layer, dtype, tag)
    kind = {"f16": torch.float16, "bf16": torch.bfloat16}[dtype]
    inputs = {
        key: torch.randn(t.spec.size, device="cuda").to(kind).as_strided(t.shape, t.strides)
        for key, t in graph.inputs.items()
    }
    found = wb.plan(graph, engine="cuda", history=False)(inputs)
    x, w = (inputs[key].double().requires_grad_() for key in "xw")
    bias = torch.zeros(layer.w[0], dtype=torch.float64, device="cuda", requires_grad=True)
    padded = torch.nn.functional.pad(x, [end for pair in reversed(layer.padding) for end in pair])
    convolve = getattr(torch.nn.functional, f"conv{len(layer.stride)}d")
    y = convolve(padded, w, bias, layer.stride, 0, layer.dilation, layer.groups)
    y.backward(inputs["dy"].double())
    for key, expected in {"y": y.detach(), "dx": x.grad, "dw": w.grad, "db": bias.grad}.items():
        torch.testing.assert_close(found[key].double(), expected, rtol=1e-4, atol=2e-3)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_a_max_pool_keeps_nan_and_never_picks_its_padding(engine, dtype):
    g = wb.Graph()
    g.output("y", g.max_pool(g.tensor("x", (2, 16, 9, 9), dtype, layout="nhwc"), 3, stride=2, padding=1))
    x = -np.random.default_rng(0).integers(1, 100, (2, 16, 9, 9)).astype(np.float32)
    x[0, 3], x[1, 4, 3, 3], x[1, 5, 0, 8] = -np.inf, np.nan, np.inf
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))[:, :, ::2, ::2]
    knobs = {"cuda_direct.k_lanes": 1} if engine == "cuda" else None
    found = wb.plan(g, engine=engine, knobs=knobs, history=False)(x=x.astype(DTYPES[dtype]))["y"]
    np.testing.assert_array_equal(found.astype(np.float32), windows.max(axis=(-2, -1)))
