"""Several launches that share knobs and buffers."""

import json

import numpy as np
import pytest
from tuning.twins import N, X, by_knob, statuses, sweep, twin
from workloads.user.judging import verdict

import workbench as wb

SOURCE = """
KERNEL reduce(float *out, const float *in, int n, int parts) {
    EACH(part, parts - (V == 9 && parts > 1)) {
        float sum = 0;
        for (int i = part; i < n; i += parts) sum += in[i];
        out[part] = sum;
    }
}
KERNEL scale(float *y, long n, const float *bias) { EACH(i, 1) y[0] = y[0] / n + (bias ? bias[0] : 0); }
"""
LAUNCHES = [
    wb.Launch("reduce", {"out": "partial", "in": "x", "parts": "ceil_div(n, V)"}),
    wb.Launch("reduce", ["y", "partial", "ceil_div(n, V)", 1]),
    wb.Launch("scale", {"bias": None}),
]


def mean(engine="cpu", launches=LAUNCHES, **options):
    usual = {
        "args": {"y": np.zeros(1, "f4"), "x": X, "n": N, "partial": wb.Scratch("ceil_div(n, V)")},
        "knobs": {"V": [4, 32, 9]},
        "expect": lambda x: x.mean(),
        "outputs": "y",
    }
    return twin(engine, SOURCE, launches, **usual | options)


def test_a_two_pass_reduction_is_swept_planned_exported_and_reported(engine, tmp_path):
    result = sweep(kernel := mean(engine))
    # One partial sum is never written, and scratch memory starts as NaN.
    assert statuses(result.frame) == {4: "ok", 32: "ok", 9: "wrong"}
    assert by_knob(result.frame)[32].workspace_bytes == 4 * 32 and "KERNEL scale" in result.code().source
    assert wb.plan(kernel).origins == ["stored"]
    plan = wb.plan(kernel, knobs={"V": 32})
    assert plan(x=np.full(N, 3, "f4")) == {"y": [3]}
    with pytest.warns(wb.UncheckedWarning):
        assert plan(x=np.arange(N, dtype="f4"), n=101) == {"y": [50]}
    exported = json.loads(plan.to_json())["problems"][0]
    assert [launch["name"] for launch in exported["launches"]] == ["reduce", "reduce", "scale"]
    assert exported["scratch_bytes"] == {"partial": 128} and "#define V 32" in plan.to_header()
    wb.report(result, tmp_path / "report.html")
    assert "reduce+reduce+scale" in (tmp_path / "report.html").read_text()
    with pytest.warns(wb.UncheckedWarning, match="another launch geometry"):
        wb.plan(mean(engine, [*LAUNCHES[:2], wb.Launch("scale", {"bias": "x"})]))


def test_writing_past_the_scratch_memory_is_wrong(engine):
    args = {"y": np.zeros(1, "f4"), "x": X, "n": N, "partial": wb.Scratch("n // V")}
    assert "past the end of the workspace" in verdict(mean(engine, args=args), V=32)


def test_names_alone_match_arguments_to_parameters_and_const_holds_for_all_of_them():
    source = (
        "void a(float *t, const float *x) { *t = *x + 1; } void b(const float *t, float *y) { *y = 2 * *t; }"
    )
    args = {name: np.ones(1, "f4") for name in "xyt"}
    kernel = wb.Kernel(source, ["a", "b"], args=args, expect={"y": [4]})
    assert verdict(kernel) == "ok" and kernel.snapshot()[0].writable == ("y", "t")


def test_each_launch_has_its_own_geometry():
    launches = [
        wb.Launch("reduce", LAUNCHES[0].args, grid="n // V", shared=16),
        wb.Launch("scale", {"bias": None}, block=1),
    ]
    problem, solver = mean("cuda", launches).snapshot()
    found = solver.launch_geometry(problem.scalars, {"V": 4})["launches"]
    assert [(each["grid"], each["block"], each["shared"]) for each in found] == [
        ((250,), (128,), 16),
        ((4,), (1,), 0),
    ]


@pytest.mark.parametrize(
    ("last", "words"),
    [
        ("scale", "Nothing gives `const float \\*bias` of scale"),
        (wb.Launch("scale", {"bais": None}), "Unknown parameter 'bais'"),
        (wb.Launch("scale", {"bias": "z"}), "Unknown argument 'z'"),
        (wb.Launch("scale", ["y", "n"]), "takes 3 arguments"),
        (wb.Launch("scale", ["y", "x", None]), "a value takes a scalar"),
        (wb.Launch("scale", ["y", 1.5, None]), "1.5 is not a value of int64"),
        (wb.Launch("scale", ["y", "n", X]), "by its name"),
    ],
)
def test_a_launch_that_does_not_fit_is_refused(last, words):
    with pytest.raises(wb.Error, match=words):
        mean(launches=[*LAUNCHES[:2], last])


def test_an_array_that_no_launch_takes_is_refused():
    with pytest.raises(wb.Error, match="No launch takes the array 'y'"):
        mean(launches=LAUNCHES[:1])
