import random

import numpy as np
import pytest
from random_graphs import DTYPES, EXACT, RandomGraph, strided

import workbench as wb
from workbench.graph.fusion import fuse, problems_of
from workbench.graph.grouping import MOST_INPUTS

STEPS = EXACT | {
    "matmul": np.matmul,
    "relu": lambda x, slope, low, high: np.clip(x, low, high),
    "cast": lambda x, dtype: np.asarray(x).astype(DTYPES[dtype]).astype(float),
}


def run_stages(graph, inputs):
    """Interprets the stages over flat, typed buffers, as a plan does."""
    buffers = {}

    def view(name, spec):
        assert not spec.size or buffers[name].dtype == DTYPES[spec.dtype]
        return strided(buffers[name] if spec.size else np.empty(0), spec.shape, spec.layout)

    def write(name, spec, value):
        assert name not in buffers
        buffers[name] = np.full(spec.size, np.nan, DTYPES[spec.dtype])
        view(name, spec)[...] = value

    for name, node in graph.inputs.items():
        write(name, node.spec, inputs[name])
    for stage in fuse(graph):
        pairs = zip(stage.inputs, stage.problem.inputs, strict=True)
        values = {f"x{index}": view(*pair).astype(float) for index, pair in enumerate(pairs)}
        for index, step in enumerate(stage.problem.steps):
            if step.op == "matmul":
                assert (index, step.arguments) == (0, ("x0", "x1"))
                values["t0"] = values.pop("x0") @ values.pop("x1")
                assert values["t0"].shape == stage.problem.output.shape
            elif step.op == "amax":
                operand, (shape, axes) = values[step.arguments[0]], step.attributes
                assert operand.shape == shape
                values[f"t{index}"] = operand.max(axes).reshape(stage.problem.output.shape)
            else:
                operands = [values[a] if isinstance(a, str) else a for a in step.arguments]
                values[f"t{index}"] = STEPS[step.op](*operands, *step.attributes)
        assert np.shape(values[stage.problem.result]) == stage.problem.output.shape
        write(stage.output, stage.problem.output, values[stage.problem.result])
        for buffer, (name, spec) in zip(stage.saved, stage.problem.saved, strict=True):
            write(buffer, spec, values[name])
    return {name: view(name, output.spec).astype(float) for name, output in graph.outputs.items()}


def test_the_stages_of_random_graphs_compute_their_outputs():
    for seed in range(2000):
        case = RandomGraph(random.Random(seed))
        results = run_stages(case.graph, {name: case.values[n] for name, n in case.graph.inputs.items()})
        for name, output in case.graph.outputs.items():
            np.testing.assert_array_equal(results[name], case.values[output.tensor], f"seed {seed}")


def operations(graph):
    return [[step.op for step in stage.problem.steps] for stage in fuse(graph)]


@pytest.fixture
def g():
    return wb.Graph()


@pytest.fixture
def x(g):
    return g.tensor("x", (4, 4), "bf16")


def test_a_diamond_fuses_into_its_matmul(g, x):
    h = x @ x
    g.output("y", g.sigmoid(h) * h + x)
    assert operations(g) == [["matmul", "sigmoid", "mul", "add"]]


def test_a_problem_holds_one_matmul(g, x):
    g.output("y", g.relu(x @ x) @ x + x @ x.T)
    assert sorted(operations(g)) == [["matmul"], ["matmul", "add"], ["matmul", "relu"]]


def test_a_matmul_is_not_recomputed_for_each_broadcast_copy(g, x):
    g.output("y", x @ x + g.tensor("wide", (3, 4, 4)))
    assert operations(g) == [["matmul"], ["add"]]


def test_views_cost_no_stage_and_unused_nodes_do_not_run(g, x):
    g.exp(x)
    g.output("y", g.reshape((x.T @ x).T, (2, 2, 4)), dtype="f32")
    (stage,) = fuse(g)
    assert stage.problem.key == "matmul 4x4:4x4 bf16:bf16:f32 ba:ab:ba"
    assert (stage.inputs, stage.output) == (("x", "x"), "y")


def test_a_narrow_output_does_not_round_what_other_nodes_read(g):
    h = g.tensor("x", (1,)) + 1
    g.output("narrow", h, dtype="bf16")
    g.output("wide", h * 2)
    results = run_stages(g, {"x": [256]})
    assert (results["narrow"], results["wide"]) == (256, 514)


@pytest.mark.parametrize(("casts", "result"), [(False, 1), (True, 0)])
def test_only_a_cast_rounds_inside_a_chain(g, casts, result):
    h = g.tensor("x", (1,), "bf16") + 1
    g.output("y", (g.cast(h, "bf16") if casts else h) - 256)
    assert run_stages(g, {"x": [256]})["y"] == result


def test_a_chain_with_many_inputs_is_cut(g):
    g.output("y", sum(g.tensor(f"x{i}", (2,)) for i in range(50)))
    assert max(len(stage.inputs) for stage in fuse(g)) == MOST_INPUTS
    assert run_stages(g, {f"x{i}": i for i in range(50)})["y"].tolist() == [1225, 1225]


def test_equal_layers_are_one_problem(g, x):
    g.output("y", g.relu(g.relu(x @ x) @ x))
    assert (len(fuse(g)), len(problems_of(g))) == (2, 1)


def test_a_graph_needs_an_output(g, x):
    with pytest.raises(wb.Error, match="has no output"):
        fuse(g)


def test_keys_are_permanent_and_ignore_names():
    for prefix in ("", "other_"):
        g = wb.Graph(prefix)
        x = g.tensor(f"{prefix}x", (64, 32), "bf16")
        w = g.tensor(f"{prefix}w", (32, 16), "bf16", layout="ba")
        g.output(f"{prefix}y", g.gelu_tanh(x @ w + g.tensor(f"{prefix}b", (16,), "f32")), dtype="f16")
        g.output(f"{prefix}z", g.relu(2 - x, upper_clip=6))
        matmul, chain = problems_of(g)
        assert matmul.key == (
            "matmul 64x32:32x16 bf16:bf16:f16 ab:ba:ab x2=f32[16]a t1=add(t0,x2) t2=gelu_tanh(t1)"
        )
        assert chain.key == "pointwise 64x32 bf16 ab x0=bf16[64x32]ab t0=sub(2.0,x0) t1=relu(t0,0.0,0.0,6.0)"
        assert (matmul.flops, matmul.nbytes) == (2 * 64 * 32 * 16, 4096 + 1024 + 64 + 2048)
        assert (chain.flops, chain.nbytes) == (2 * 64 * 32, 2 * 4096)


def test_different_problems_have_different_keys():
    problems = {p for seed in range(500) for p in problems_of(RandomGraph(random.Random(seed)).graph)}
    assert len({problem.key for problem in problems}) == len(problems) > 500
