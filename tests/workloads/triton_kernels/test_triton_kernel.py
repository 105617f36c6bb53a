"""What `wb.Kernel` makes of a Triton function, before anything is compiled."""

import contextlib
import linecache
import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
from workloads.triton_kernels.examples import (
    affine,
    autotuned,
    call_of,
    configs_of,
    double,
    doubling,
    h100,
    negated,
    scaling,
    tl,
    total,
    triton,
)

import workbench as wb
from workbench.engines.registry import why_no_gpu
from workbench.tuning.measure.jobs import Assignment, Candidate
from workbench.workloads.registry import program_of
from workbench.workloads.triton.launch import OTHER_CALL, Pointer
from workbench.workloads.triton.stores import written_parameters

Config = triton.Config


def run_cell(text, namespace):
    """As IPython does: the source is in no file, only in linecache."""
    name = f"<cell {len(linecache.cache)}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), namespace)
    return namespace


def notebook(text):
    return run_cell(text, {"__name__": "__main__", "triton": triton, "tl": tl})


def test_it_is_a_kernel_whose_key_has_tritons_types():
    kernel = scaling(SUM=tl.float64, THEN=negated, num_warps=2, n=np.int64(1024))
    assert isinstance(kernel, wb.Kernel)
    assert kernel.read()[0].key == (
        "kernel affine x=f32[1024] bias=None y=f32[1024] n=s32(1024) strides='(1, 1)' scale=f32(0.5) "
        "flip=bool(False) SUM='tl.float64' THEN='negated' num_warps=2"
    )


def test_only_what_is_not_compiled_in_is_passed():
    call = call_of(scaling(strides=(1, 48), n=1000))
    assert call.arguments == (Pointer(0), Pointer(1), 1000, 48, 0.5, False) and call.grid == (8,)
    assert [str(each.dtype) for each in call.arguments[2:]] == ["int32", "int32", "float32", "bool"]
    shown = {name: call.source.defines[name] for name in ("x", "bias", "n", "strides", "SUM")}
    assert shown == {
        "x": "*fp32:16",
        "bias": "None",
        "n": "i32",
        "strides": "(1, i32:16)",
        "SUM": "tl.float32",
    }


def test_a_view_that_is_not_aligned_is_not_compiled_as_aligned():
    x = np.zeros(4096, np.float32)
    start = (4 - x.ctypes.data) % 16 // 4
    assert call_of(scaling(x=x[start::2][:1024], strides=(2, 1))).source.defines["x"] == "*fp32"


def test_knobs_that_are_not_numbers_go_by_their_labels():
    knobs = {"BLOCK": 64, "SUM": [tl.float32, tl.float64], "THEN": [None, negated], "EVEN": [False, True]}
    kernel = scaling(knobs=knobs | {"maxnreg": [None, 64], "enable_fp_fusion": False})
    last = configs_of(kernel)[-1]
    assert last == {
        "BLOCK": 64,
        "SUM": "tl.float64",
        "THEN": "negated",
        "EVEN": 1,
        "maxnreg": "64",
        "enable_fp_fusion": 0,
    }
    exported = kernel.triton_config(last)
    assert exported.kwargs["THEN"] is negated and exported.kwargs["EVEN"] is True
    assert exported.kwargs["SUM"] == tl.float64 and exported.maxnreg == 64
    assert "def negated" in call_of(kernel).source.text


def test_an_autotuners_configs_are_adopted_and_not_their_product():
    given = [
        Config({"BLOCK": 256, "EVEN": True}, num_warps=8),
        Config({"BLOCK": 64}, num_stages=2, maxnreg=40),
    ]
    kernel = scaling(autotuned(affine, *given, given[0]), knobs={})
    assert configs_of(kernel) == [
        {"BLOCK": 256, "EVEN": 1, "num_warps": 8, "num_stages": 3, "maxnreg": "None"},
        {"BLOCK": 64, "EVEN": 0, "num_warps": 4, "num_stages": 2, "maxnreg": "40"},
    ]
    problem, solver = kernel.read()
    assert kernel.triton_config(solver.guess(problem, h100(), solver.space(problem, h100()))[0]) == given[0]


def test_knobs_and_restrictions_apply_to_each_adopted_config():
    function = autotuned(double, *(Config({"BLOCK": 32 * warps}, num_warps=warps) for warps in (1, 2, 4)))
    kernel = doubling(function, knobs={"num_stages": [1, 2]}, where="BLOCK > 32")
    assert [tuple(config.values()) for config in configs_of(kernel)] == [
        (64, 2, 1),
        (64, 2, 2),
        (128, 4, 1),
        (128, 4, 2),
    ]
    with pytest.raises(wb.Error, match="The first breaks the restriction 'BLOCK > n'"):
        configs_of(doubling(function, knobs={}, where="BLOCK > n"))


def test_pruning_is_tritons_own_and_leaves_the_autotuner_alone():
    def small_enough(configs, positional, **keywords):
        for config in configs:
            config.num_stages = 1
        return [config for config in configs if config.kwargs["BLOCK"] <= min(positional["n"], keywords["n"])]

    pruning = {"early_config_prune": small_enough, "perf_model": lambda BLOCK, **_: -BLOCK, "top_k": 2}
    function = autotuned(double, *(Config({"BLOCK": 2**i}) for i in range(6, 12)), prune_configs_by=pruning)
    found = configs_of(doubling(function, knobs={}))
    assert [(config["BLOCK"], config["num_stages"]) for config in found] == [(512, 1), (256, 1)]
    assert {config.num_stages for config in function.configs} == {3}


def test_heuristics_run_on_either_side_of_the_autotuner():
    inner = triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})(affine)
    tuned = autotuned(inner, Config({"BLOCK": 64}), Config({"BLOCK": 128}))
    outer = triton.heuristics({"SUM": lambda args: tl.float64 if args["x"].size > 9 else tl.float16})(tuned)
    kernel = scaling(outer, knobs={}, n=192)
    defines = [call_of(kernel, BLOCK=block).source.defines for block in (64, 128)]
    assert [(each["EVEN"], each["SUM"]) for each in defines] == [
        ("True", "tl.float64"),
        ("False", "tl.float64"),
    ]
    assert [each.name for each in kernel.function.parameters if each.could_be_knob] == ["BLOCK", "THEN"]


def summing(function, **options):
    args = {"x": np.ones(1000, np.float32), "out": np.ones(1, np.float32), "n": 1000}
    return wb.Kernel(function, args=args, grid="ceil_div(n, BLOCK)", **options)


def test_what_hooks_clear_is_cleared_by_the_launch_and_not_in_the_users_array():
    hooked = Config({"BLOCK": 64}, pre_hook=lambda args: args["out"].zero_())
    kernel = summing(autotuned(total, hooked, Config({"BLOCK": 128})))
    assert [call_of(kernel, BLOCK=block).zeroed for block in (64, 128)] == [((1, 4),), ()]
    assert kernel.args["out"] == 1 and kernel.triton_config(configs_of(kernel)[0]) == hooked
    assert call_of(summing(autotuned(total, Config({"BLOCK": 64}), reset_to_zero=["out"]))).zeroed == (
        (1, 4),
    )
    with pytest.raises(wb.Error, match=r"uses out\.mul_.*wb\.Function"):
        call_of(summing(total, knobs={"BLOCK": 64}, pre_hook=lambda args: args["out"].mul_(2)))


@pytest.mark.parametrize(
    ("hook", "refusal"),
    [
        ("out.data.zero_()", None),
        ("out.detach().fill_(0.0)", None),
        ("out.fill(0)", None),
        ("out[:] = 0", None),
        ("isinstance(out, np.ndarray) and out.zero_()", None),
        ("out[...] = 1", "a value other than 0"),
        ("out[:1] = 0", "a part of it"),
        ("out[:1].zero_()", r"uses out\["),
    ],
)
def test_every_way_to_clear_an_array_is_seen_in_either_kind_of_hook(hook, refusal):
    clear = run_cell(f"def clear(out, **others): {hook}", {"np": np})["clear"]
    hooked = triton.jit(total.fn)
    hooked.add_pre_run_hook(clear)
    for function, pre_hook in [(total, lambda args: clear(**args)), (hooked, None)]:
        with pytest.raises(wb.Error, match=refusal) if refusal else contextlib.nullcontext():
            assert call_of(summing(function, knobs={"BLOCK": 64}, pre_hook=pre_hook)).zeroed == ((1, 4),)


def test_knobs_may_be_a_list_of_configs():
    given = [Config({"BLOCK": 64}, num_warps=2), Config({"BLOCK": 256}, num_stages=1)]
    tuned = autotuned(total, Config({"BLOCK": 32}), reset_to_zero=["out"])
    for kernel in (summing(total, knobs=given), summing(tuned, knobs=given)):
        assert [kernel.triton_config(config) for config in configs_of(kernel)] == given
    assert call_of(kernel).zeroed and len(tuned.configs) == 1


def test_it_warns_once_its_function_has_been_defined_otherwise():
    text = "@triton.jit\ndef f(x, y, n, BLOCK: tl.constexpr):\n    tl.store(y, 1)\n"
    cell = notebook(text)
    kernel = doubling(cell["f"])
    run_cell(text.replace("1", "2"), cell)
    with pytest.warns(UserWarning, match="f has been defined again"):
        kernel.read()


@pytest.mark.parametrize(
    ("body", "written"),
    [
        ("tl.store(b, tl.load(a))", "b"),
        ("p = b + tl.load(a); q = p + 1; tl.store(q, 0)", "b"),
        ("p = a; tl.store(p, 0); p = b", "ab"),
        ("tl.atomic_add(tl.where(True, a, a + 1), tl.load(b).to(b.dtype.element_ty))", "a"),
        ("tl.make_tensor_descriptor(b, [1], [1], [1]).store([0], a.load([0]))", "b"),
        ("copy(a, b)", "b"),
        ("copy(target=a, source=b)", "a"),
        ("v = first(a); tl.store(pointer=b, value=v, mask=v > 0)", "b"),
        ("tl.store(moved(b), 0)", "b"),
        ("tl.inline_asm_elementwise('st [$1], 0;', '=r,l', [a], tl.int32, False, 1)", "a"),
        ("b(a)", "ab"),
        ("pass", ""),
    ],
)
def test_a_pointer_is_read_only_unless_it_may_reach_a_store(body, written):
    cell = notebook(
        "@triton.jit\ndef copy(source, target):\n    tl.store(target, tl.load(source))\n"
        "@triton.jit\ndef first(p):\n    return tl.load(p)\n"
        "@triton.jit\ndef moved(p):\n    return p + 1\n"
        f"@triton.jit\ndef kernel(a, b):\n    {body}\n"
    )
    assert written_parameters(cell["kernel"]) == set(written)


def test_editing_a_helper_or_a_global_in_a_cell_changes_the_code():
    helper = "@triton.jit\ndef helper(x):\n    return x * SCALE\n"
    cell = notebook(
        f"SCALE = tl.constexpr(2)\n{helper}"
        "@triton.jit\ndef f(x, y, n, BLOCK: tl.constexpr):\n    tl.store(y, helper(tl.load(x)))\n"
    )
    kernel = doubling(cell["f"])
    keys = [call_of(kernel).source.key]
    for edit in (f"\n\n{helper}", "SCALE = tl.constexpr(3)", helper.replace("*", "+")):
        run_cell(edit, cell)
        keys.append(call_of(kernel).source.key)
    assert keys[0] == keys[1] and len(set(keys)) == 3
    assert call_of(kernel).source.text.startswith("SCALE = tl.constexpr(3)\n")


def test_the_measuring_process_needs_neither_triton_nor_the_users_functions():
    kernel = scaling(
        autotuned(affine, Config({"BLOCK": 64}, pre_hook=lambda args: None)), knobs={}, SUM=tl.float64
    )
    program, config = program_of(kernel), configs_of(kernel)[0]
    solution = program.solver.solution(program.problem, h100(), config)
    sent = (
        Assignment.of(program.workloads[0], program.solvers(), True, 1),
        Candidate.of("", config, 0, solution),
    )
    code = "import pickle, sys; pickle.load(sys.stdin.buffer); assert 'triton' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], input=cloudpickle.dumps(sent), check=True)
    assert pickle.loads(cloudpickle.dumps(sent))[1].implementation.identity == solution.identity


def test_a_plans_other_scalars_are_specialised_again():
    program = program_of(scaling())
    take = program.scalar_checker([{"BLOCK": 128}], h100())
    assert take({"n": 1024, "bias": None, "strides": (1, 1)}) == {}
    usual, scaled = call_of(scaling()), take({"scale": 3})[OTHER_CALL]
    assert scaled.source.key == usual.source.key and scaled.arguments[-2] == 3
    with pytest.warns(UserWarning, match="never checked with other values"):
        shorter = take({"n": 100})[OTHER_CALL]
    assert shorter.grid == (1,) and shorter.source.defines["n"] == "i32"
    for wrong in ({"n": 0.5}, {"strides": (2, 1)}, {"bias": np.zeros(4)}):
        with pytest.raises(wb.Error, match="was compiled for"):
            take(wrong)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: doubling(grid=None), "needs grid="),
        (lambda: doubling(block=128), "block= is not for Triton"),
        (lambda: doubling(knobs={}), "double needs BLOCK"),
        (lambda: doubling(knobs=[{"BLOCK": 64}]), "or a list of triton.Config"),
        (lambda: doubling(knobs={"BLOCK": 64, "num_warp": 4}), "Did you mean 'num_warps'"),
        (lambda: doubling(grid="n // BLOK"), "BLOK"),
        (lambda: scaling(m=3), "In args: Unknown parameter of affine 'm'"),
        (lambda: scaling(BLOCK=64), "both a knob and an argument"),
        (lambda: scaling(n=[1]), "cannot take a list for n"),
        (lambda: scaling(n=2**70), "does not fit"),
        (lambda: scaling(SUM=np.zeros(3)), "compile-time constant"),
        (lambda: scaling(strides=(np.zeros(3),)), "tuple of arrays"),
        (lambda: scaling(autotuned(affine, Config({"BLOCK": 64})), knobs={}, BLOCK=32), "move it from args"),
        (lambda: doubling(autotuned(double, Config({"BLOCK": 64}), Config({})), knobs={}), "lacks BLOCK"),
        (lambda: doubling(triton.heuristics({"BLOCK": len})(double)), "heuristics sets it"),
        (lambda: call_of(doubling(knobs={"BLOCK": 64, "num_warps": 3})), "num_warps must be a power of 2"),
        (lambda: call_of(doubling(grid=lambda META: META["m"])), "KeyError"),
        (lambda: doubling(double.fn), "@triton.jit function, not function"),
        (lambda: wb.sweep(doubling(), engine="cpu"), "runs on the cuda engine"),
        (lambda: doubling().triton_config({}), "lacks BLOCK"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(wb.Error, match=message):
        make()


@pytest.mark.skipif(not why_no_gpu(), reason="there is a GPU")
def test_without_a_gpu_a_sweep_says_what_is_missing():
    with pytest.raises(wb.Error) as raised:
        wb.sweep(doubling())
    assert why_no_gpu() in str(raised.value)
