"""Solvers from elsewhere, and the cache of invokers."""

import dataclasses
from pathlib import Path

import negating_solver
import numpy as np
import pytest
from negating_solver import Negate, negation
from plan_helpers import assert_same, run_script

import workbench as wb

X = np.arange(100, dtype=np.float32)


def test_an_invoker_is_made_once_for_a_problem_solver_and_config(register, built):
    made = []

    class Counting(Negate):
        def solution(self, problem, device, config):
            solution = super().solution(problem, device, config)
            return wb.Solution(solution.kernels, lambda kernels: made.append(1) or solution.factory(kernels))

    def call(size, step):
        plan = wb.plan(negation(size), solver="negate", knobs={"negate.step": step})
        assert_same(plan(x=X[:size])["y"], -X[:size])
        return len(made)

    register(Counting)
    assert [call(100, 4), call(100, 4), call(100, 16), call(50, 4), call(100, 4)] == [1, 1, 2, 3, 3]
    assert built[0].key == built[2].key  # two problems, two invokers, one compiled kernel
    register(Counting)  # as when a cell is edited and run again
    assert call(100, 4) == 4


def test_kernels_that_differ_in_a_constant_share_no_invoker():
    source = "float gain[1]; void amplify(float *y) { y[0] *= gain[0]; }"
    plans = [
        wb.plan(wb.Kernel(source, "amplify", args={"y": X[2:3]}, constants={"gain": np.float32([gain])}))
        for gain in (3, 5)
    ]
    assert [plan()["y"][0] for plan in plans] == [6, 10]


def test_a_solver_from_a_notebook_reaches_the_worker():
    cell = Path(negating_solver.__file__).read_text()
    done = run_script(
        cell
        + """
wb.register_solver(Negate)
frame = wb.sweep(negation(), solver="negate", baseline=False, progress=False).frame
plan = wb.plan(negation(), engine="cpu")
print(Negate.__module__, *frame["status"], *plan.solvers, *plan.origins)
"""
    )
    assert done.stdout == "__main__ ok ok negate stored\n"


def test_a_solver_from_an_entry_point_beside_a_broken_one(tmp_path):
    info = tmp_path / "negating-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: negating\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[workbench.solvers]\nbroken = no_such_module:Solver\nnegate = negating_solver:Negate\n"
    )
    script = """
        sys.path.append(sys.argv[1])
        import workbench as wb
        from negating_solver import Negate, negation

        class Edited(Negate):
            def space(self, problem, device):
                return wb.Space([self.knob("step", [7])])

        wb.register_solver(Edited)  # before any entry point is loaded
        print(wb.knobs(negation(), engine="cpu")["negate.step"].default)
        wb.unregister_solver("negate")
        print(*wb.sweep(negation(), solver="negate", baseline=False, progress=False).frame["status"])
    """
    done = run_script(script, tmp_path)
    assert done.stdout == "7\nok ok\n"
    assert done.stderr.count("Skipped the solver entry point 'broken'") == 1


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"id": "global"}, "reserved"),
        ({"id": "runtime"}, "reserved"),
        ({"id": "cpu_tiled"}, "reserved"),
        ({"id": "a.b"}, "letters, digits and underscores"),
        ({"id": None}, "letters, digits and underscores"),
        ({"engine": "tpu"}, "'cuda' or 'cpu'"),
        ({"priority": "high"}, "must be a number"),
    ],
)
def test_a_bad_solver_is_refused_when_it_is_registered(attributes, message):
    with pytest.raises(wb.Error, match=message):
        wb.register_solver(type("Bad", (Negate,), attributes))


def test_what_is_no_usable_solver_is_refused():
    with pytest.raises(wb.Error, match=r"must be a wb.Solver"):
        wb.register_solver(print)
    with pytest.raises(wb.Error, match="abstract"):
        wb.register_solver(type("Bare", (wb.Solver,), {"id": "bare", "engine": "cpu"}))
    with pytest.raises(wb.Error, match="frozen"):
        wb.register_solver(dataclasses.dataclass(type("Mutable", (Negate,), {})))


def test_a_solver_with_no_legal_config_or_no_guess(register):
    class Cornered(Negate):
        def space(self, problem, device):
            return wb.Space([self.knob("step", [4, 16])], ["step <= size"], {"size": problem.output.size})

        def guess(self, problem, device, space):
            return []

    register(Cornered)
    assert wb.plan(negation(), engine="cpu").configs == [{"negate.step": 4}]
    assert wb.plan(negation(3), engine="cpu").solvers == ["cpu_pointwise"]
    with pytest.raises(wb.Error, match="step <= size"):
        wb.plan(negation(3), solver="negate")
