import math

import numpy as np
import pytest

from workbench.graph.fusion import fuse
from workbench.graph.reference import reference_bounds, tolerance
from workbench.problems.reading import read_problems


def only_stage(text):
    (listed,) = read_problems(text)
    assert listed.reason is None
    (stage,) = fuse(listed.graph)
    return stage


def evaluate(text):
    """Random inputs by name, and the graph's result for them."""
    stage, rng = only_stage(text), np.random.default_rng(0)
    specs = dict(zip(stage.inputs, stage.problem.inputs, strict=True))
    inputs = {name: rng.standard_normal(spec.shape) for name, spec in specs.items()}
    return inputs, reference_bounds(stage.problem, list(inputs.values()), tolerance(stage.problem)).expected


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("8x4:4x2", "8x4:4x2 f32:f32:f32 ab:ab:ab"),
        ("--dt=bf16 --wtag=ba 8x4:4x2", "8x4:4x2 bf16:bf16:bf16 ab:ba:ab"),
        ("--dt=f16:f16:f32 --stag=axb --dtag=bac 3x8x4:1x4x2", "3x8x4:1x4x2 f16:f16:f32 acb:abc:bac"),
        ("--dt=f16 --bia-dt=f32 8x4:4x2", "8x4:4x2 f16:f16:f16 ab:ab:ab x2=f32[1x2]ab t1=add(t0,x2)"),
        ("--attr-post-ops=mul:f16:3:ba 8x4:4x2", "8x4:4x2 f32:f32:f32 ab:ab:ab x2=f16[8x2]ba t1=mul(t0,x2)"),
        ("--attr-fpmath=tf32 8x4:4x2", "8x4:4x2 f32:f32:f32 ab:ab:ab fpmath=tf32"),
        (
            "--dt=u8:s8:s32 --attr-scales=wei:per_ocic:f16:2x1 8x4:4x3",
            "8x4:4x3 u8:s8:s32 ab:ab:ab scales=x2 x2=f16[2x3]ab",
        ),
        ("--attr-fpmath=strict --attr-scratchpad=user 8x4:4x2", "8x4:4x2 f32:f32:f32 ab:ab:ab"),
    ],
)
def test_options_reach_the_problem(text, key):
    stage = only_stage(text)
    assert (stage.problem.key, stage.inputs[:2], stage.output) == (f"matmul {key}", ("src", "wei"), "dst")


@pytest.mark.parametrize(
    ("option", "shape"),
    [
        ("--bia-dt=f32", (1, 3, 1)),
        ("--bia-dt=f32 --bia_mask=4", (1, 1, 5)),
        ("--bia-dt=f32 --bia_mask=0", (1, 1, 1)),
        ("--attr-post-ops=add:f32", (1, 1, 1)),
        ("--attr-post-ops=add:f32:5", (2, 1, 5)),
        ("--attr-post-ops=add:f32:per_oc", (1, 3, 1)),
        ("--attr-post-ops=add:f32:per_dim_01", (2, 3, 1)),
        ("--attr-post-ops=add:f32:per_tensor", (2, 3, 5)),
    ],
)
def test_mask_bits_index_the_destinations_dimensions(option, shape):
    assert only_stage(f"{option} 1x3x4:2x4x5").problem.inputs[2].shape == shape


@pytest.mark.parametrize(
    ("chain", "formula"),
    [
        ("relu", lambda x: np.maximum(x, 0)),
        ("Eltwise_RELU_dst:0.5", lambda x: np.where(x > 0, x, x / 2)),
        ("linear:2:1", lambda x: 2 * x + 1),
        ("linear", lambda x: 0 * x),
        ("clip:-1:0.5", lambda x: np.clip(x, -1, 0.5)),
        ("clip_v2:0:6", lambda x: np.clip(x, 0, 6)),
        ("elu:0.5", lambda x: np.where(x > 0, x, np.expm1(x) / 2)),
        ("swish", lambda x: x / 2),
        ("swish:2", lambda x: x / (1 + np.exp(-2 * x))),
        ("logistic+square", lambda x: (1 + np.exp(-x)) ** -2),
        ("tanh+exp", lambda x: np.exp(np.tanh(x))),
        ("abs+sqrt", lambda x: np.abs(x) ** 0.5),
        ("gelu_erf", lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5))),
        ("hardsigmoid:0.25:0.5", lambda x: np.clip(x / 4 + 0.5, 0, 1)),
        ("hardswish:0.25:0.5", lambda x: x * np.clip(x / 4 + 0.5, 0, 1)),
        ("abs+pow:3:0.5", lambda x: 3 * np.abs(x) ** 0.5),
        ("pow:3:2", lambda x: 3 * x**2),
        ("pow:3:-1", lambda x: 3 / x),
    ],
)
def test_eltwise_post_ops_follow_the_bias(chain, formula):
    t, result = evaluate(f"--bia-dt=f32 --attr-post-ops={chain} 6x4:4x5")
    np.testing.assert_allclose(result, formula(t["src"] @ t["wei"] + t["bias"]), rtol=1e-6)


def test_scales_multiply_before_the_bias_and_the_destinations_divides_last():
    options = "--bia-dt=f32 --bia_mask=4 --attr-post-ops=relu"
    t, result = evaluate(f"{options} --attr-scales=src:2+wei:per_oc+dst:common:4 2x6x4:1x4x5")
    assert (t["src_scale"].shape, t["wei_scale"].shape) == ((1, 6, 1), (1, 1, 5))
    scaled = (t["src"] * t["src_scale"]) @ (t["wei"] * t["wei_scale"])
    np.testing.assert_allclose(result, np.maximum(scaled + t["bias"], 0) / 4, rtol=1e-6)
    t, result = evaluate("--attr-scales=src0:host_scalar:0.5+wei:0:3 6x4:4x5")
    np.testing.assert_allclose(result, 1.5 * t["src"] @ t["wei"], rtol=1e-6)


def test_binary_post_ops_and_sum_apply_left_to_right():
    t, result = evaluate("--attr-post-ops=sub:f32:1+sum:0.5:2+binary_div:f32:2+max:f32 6x4:4x5")
    summed = t["src"] @ t["wei"] - t["post0"] + 0.5 * (t["dst_before"] - 2)
    np.testing.assert_allclose(result, np.maximum(summed / t["post2"], t["post3"]), rtol=1e-6)


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--dt=f32:f32:f4_e2m1", "f4_e2m1"),
        ("--bia-dt=e8m0", "e8m0"),
        ("--wtag=BA16a64b", "blocked"),
        ("--dtag=abc", "2 axes"),
        ("--strides=8x1::", "--strides=8x1::"),
        ("--encoding=csr+0.9::", "--encoding"),
        ("--runtime_dims_masks=1:0", "--runtime_dims_masks"),
        ("--attr-scales=src:2", "--attr-scales=src:2"),
        ("--attr-scales=wei:per_ocic:f16:3x2", "--attr-scales"),
        ("--attr-scales=dst:mx:e8m0:1x32", "--attr-scales"),
        ("--attr-scales=wei:per_oc:e8m0", "e8m0"),
        ("--dt=f16:u3:f16", "u3 is not supported"),
        ("--attr-post-ops=linear:1:2:3", "with a scale"),
        ("--attr-post-ops=mul_inplace:f32", "mul_inplace"),
        ("--attr-post-ops=mul:f32:3:grouped", "grouped"),
        ("--attr-zero-points=src:common:1", "--attr-zero-points"),
        ("--attr-acc-mode=f16", "--attr-acc-mode"),
        ("--attr-dropout=0.5", "--attr-dropout"),
        ("--attr-post-ops=relu+mish", "mish"),
        ("--attr-post-ops=pow:1:0.3", "0.3"),
        ("--attr-post-ops=ge:f32", "post-op ge"),
        ("--attr-post-ops=prelu:2", "prelu"),
        ("--attr-post-ops=add:e8m0", "e8m0"),
        ("--attr-post-ops=sum:1:0:s32", "as s32"),
    ],
)
def test_what_a_graph_cannot_express_is_listed_with_its_reason(option, words):
    unsupported, plain = read_problems(f"{option} 2x3:3x4 --reset 2x3:3x4")
    assert unsupported.graph is None and words in unsupported.reason
    assert plain.graph is not None and plain.reason is None
