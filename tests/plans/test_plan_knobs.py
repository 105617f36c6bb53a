"""`wb.knobs`, and what a plan makes of `knobs=`."""

import numpy as np
import pytest
from negating_solver import Negate, negation
from plan_helpers import matmul_graph, scale_kernel

import workbench as wb


class Typed(Negate):
    """Has a knob of each type and kind of constraint."""

    def space(self, problem, device):
        size = problem.output.size
        return wb.Space(
            [
                wb.Knob("negate.step", "int64", 4, wb.Constraint(4, size, 6), "Elements in one pass"),
                wb.Knob("negate.share", "float64", 0.5, wb.Constraint(0.0, 1.0), "A share"),
                self.knob("order", ["rows", "columns"], "An order"),
                self.knob("old", [1, 2], "Use negate.step.", deprecated=True),
            ]
        )


def solvers_of(knobs):
    return {id.partition(".")[0] for id in knobs} - {"global", "runtime"}


def test_every_knob_is_described_and_its_default_is_what_a_plan_takes():
    graph = matmul_graph()
    knobs = wb.knobs(graph, engine="cpu")
    for id, knob in knobs.items():
        assert (knob.id, knob.type, knob.deprecated) == (id, "int64", False)
        assert knob.description and knob.constraint.allows(knob.default)
    benchmarking = knobs["global.benchmarking"]
    assert (benchmarking.default, benchmarking.constraint.min, benchmarking.constraint.max) == (0, 0, 1)
    defaults = {id: knob.default for id, knob in knobs.items()}
    (config,) = wb.plan(graph, engine="cpu").configs
    assert config.items() <= defaults.items()
    assert wb.plan(graph, engine="cpu", knobs=defaults).configs == [config]


@pytest.mark.parametrize(
    ("capability", "dtype", "k", "solvers"),
    [
        (90, "bf16", 72, {"cuda_wgmma", "cuda_mma", "cuda_simt"}),
        (90, "bf16", 71, {"cuda_repack", "cuda_simt"}),
        (90, "f32", 72, {"cuda_simt"}),
        (86, "f16", 72, {"cuda_mma", "cuda_simt"}),
        (75, "f16", 72, {"cuda_mma", "cuda_simt"}),
        (75, "bf16", 72, {"cuda_simt"}),
    ],
)
def test_knobs_depend_on_the_graph_and_the_device(pretend_gpu, capability, dtype, k, solvers):
    pretend_gpu(capability)
    assert solvers_of(wb.knobs(matmul_graph(dtype, k=k), engine="cuda")) == solvers


def test_every_kind_of_subject_has_the_general_knobs():
    general = {"global.benchmarking", "runtime.busy_wait_us"}
    assert set(wb.knobs(scale_kernel("cpu"))) == general | {"BLOCK"}
    assert set(wb.knobs(negation(), engine="cpu")) == general | {
        "global.deterministic",
        "cpu_pointwise.block",
        "cpu_pointwise.threads",
    }


@pytest.mark.parametrize(
    ("knobs", "message"),
    [
        ({"global.benchmark": 1}, "Did you mean 'global.benchmarking'"),
        ({"block_m": 32}, "Did you mean 'cpu_tiled.block_m'"),
        ({"cpu_tiled.blok_n": 32}, "Did you mean 'cpu_tiled.block_n'"),
        ({3: 1}, "Unknown knob 3"),
        ({"cuda_mma.stages": 3}, "cuda_mma does not apply here, as it is for the cuda engine"),
        ({"cpu_pointwise.block": 1024}, "does not apply here, as it solves only pointwise operations"),
        ({"global.benchmarking": 2}, "cannot be 2. It must be one of 0, 1"),
        ({"global.benchmarking": "1"}, "type int64, and '1' is str. It must be one of 0, 1"),
        ({"global.benchmarking": None}, "None is NoneType"),
        ({"global.benchmarking": [0, 1]}, "one value for global.benchmarking"),
        ({"cpu_tiled.block_m": 32.0}, "type int64, and 32.0 is float"),
        ({"cpu_tiled.block_m": 33}, "cannot be 33. It must be one of 8, 16, 32, 48"),
        ({"cpu_tiled.block_m": []}, "empty list"),
        ({"cpu_tiled.block_m": [16, 32]}, "Set global.benchmarking to 1 to choose"),
        ({"cpu_tiled.block_m": 8, "cpu_tiled.tile_m": 12}, "a register tile must fit in its block"),
        ({"runtime.busy_wait_us": -1}, "cannot be -1. It must be from 0 to"),
        ({"runtime.busy_wait_us": [0, 5], "global.benchmarking": 1}, "one value for runtime.busy_wait_us"),
        ([("global.benchmarking", 1)], "knobs must be a dict"),
    ],
)
def test_a_refused_setting_says_what_is_valid(knobs, message):
    with pytest.raises(wb.Error, match=message):
        wb.plan(matmul_graph(), engine="cpu", knobs=knobs)


@pytest.mark.parametrize(
    ("id", "value", "message"),
    [
        ("step", 11, "from 4 to 100 in steps of 6"),
        ("step", 106, "from 4 to 100"),
        ("share", 1, "type float64, and 1 is int"),
        ("share", 1.5, "from 0.0 to 1.0"),
        ("share", float("nan"), "not a finite float64"),
        ("order", "diagonal", "one of 'rows', 'columns'"),
        ("order", 0, "type string"),
    ],
)
def test_ranges_steps_and_lists(register, id, value, message):
    register(Typed)
    with pytest.raises(wb.Error, match=message):
        wb.plan(negation(), solver="negate", knobs={f"negate.{id}": value})


def test_a_value_must_suit_every_problem(register):
    register(Typed)
    g = negation(20)
    g.output("long", -g.tensor("z", (100,)))
    with pytest.raises(wb.Error, match="from 4 to 20"):
        wb.plan(g, solver="negate", knobs={"negate.step": 40})


def test_a_deprecated_knob_warns_at_the_callers_line_and_still_applies(register):
    register(Typed)
    assert wb.knobs(negation(), solver="negate")["negate.old"].deprecated
    knobs = {"negate.old": 2, "negate.step": np.int64(10), "negate.share": 0.25, "negate.order": "columns"}
    with pytest.warns(FutureWarning, match=r"negate.old is deprecated. Use negate.step") as caught:
        plan = wb.plan(negation(), solver="negate", knobs=knobs)
    assert caught[0].filename == __file__
    assert (plan.configs, plan.origins) == ([knobs], ["given"])


def test_setting_a_solvers_knob_asks_for_that_solver(register):
    register(Negate)
    assert wb.plan(negation(), engine="cpu").solvers == ["negate"]
    plan = wb.plan(negation(), engine="cpu", knobs={"cpu_pointwise.threads": 1})
    assert (plan.solvers, plan.origins) == (["cpu_pointwise"], ["given"])
    with pytest.raises(wb.Error, match="solver= leaves it out"):
        wb.plan(negation(), solver="negate", knobs={"cpu_pointwise.threads": 1})


def test_a_solver_cannot_add_a_global_knob(register):
    class Greedy(Negate):
        def space(self, problem, device):
            return wb.Space([wb.Knob.of("global.step", [4])])

    register(Greedy)
    with pytest.raises(wb.Error, match=r"must be named 'negate.<name>'"):
        wb.knobs(negation(), engine="cpu")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "tpu"}, "Unknown engine 'tpu'"),
        ({"engine": "cpu", "device": 1}, "only device 0"),
        ({"solver": "cpu_tile"}, "Did you mean 'cpu_tiled'"),
        ({"solver": []}, "empty list"),
        ({"solver": "cpu_pointwise"}, "No solver applies .* it solves only pointwise operations"),
        ({"solver": "cuda_simt", "engine": "cpu"}, "it is for the cuda engine"),
    ],
)
@pytest.mark.parametrize("function", ["knobs", "plan"])
def test_shared_options_are_checked(function, options, message):
    with pytest.raises(wb.Error, match=message):
        getattr(wb, function)(matmul_graph(), **options)


def test_tensors_larger_than_the_device_are_refused_before_anything_is_made():
    with pytest.raises(wb.Error, match=r"over the limit of .* of memory"):
        wb.plan(matmul_graph("f32", 10**7, 10**7, 10**7), engine="cpu")
