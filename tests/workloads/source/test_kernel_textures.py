"""Arrays that a kernel reads through texture objects."""

import json

import numpy as np
import pytest
from tuning.twins import statuses, sweep
from workloads.user.judging import verdict

import workbench as wb

SOURCE = """
struct Image { cudaTextureObject_t texels; float gain; };
__global__ void sample(float *y, cudaTextureObject_t t, Image image) {
    int i = threadIdx.x, j = blockIdx.x;
    y[j * blockDim.x + i] = %s;
}
"""
RNG = np.random.default_rng(0)
IMAGE = RNG.random((4, 8), np.float32)
VOLUME = RNG.random((3, 4, 8), np.float32)
BYTES = RNG.integers(0, 256, (4, 8, 4), np.uint8)


def sampling(texture, read="tex2D<float>(t, i, j)", image=None, **options):
    args = {"y": np.zeros((4, 8), "f4"), "t": texture, "image": image or {"texels": 0, "gain": 1.0}}
    return wb.Kernel(SOURCE % read, "sample", args=args, outputs="y", block=8, grid=4, **options)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("read", "texture", "expected"),
    [
        ("tex2D<float>(t, i, j)", wb.Texture(np.asfortranarray(IMAGE)), IMAGE),
        ("tex2D<float>(t, i, j)", wb.Texture(IMAGE.astype("f2")), IMAGE.astype("f2").astype("f4")),
        ("tex1Dfetch<int>(t, 8 * j + i)", wb.Texture(np.arange(-9, 23, dtype="i4")), np.arange(-9, 23)),
        ("tex1D<float>(t, 8 * j + i)", wb.Texture(IMAGE.ravel()), IMAGE),
        ("tex3D<float>(t, i, j, 2)", wb.Texture(VOLUME), VOLUME[2]),
        ("tex2DLayered<float>(t, i, j, 1)", wb.Texture(VOLUME, layered=True), VOLUME[1]),
        ("tex1DLayered<float>(t, i, j)", wb.Texture(IMAGE, layered=True), IMAGE),
        ("tex2D<uchar4>(t, i, j).z", wb.Texture(BYTES, lanes=4), BYTES[..., 2]),
        ("tex2D<float4>(t, i, j).y", wb.Texture(BYTES, lanes=4, normalized_values=True), BYTES[..., 1] / 255),
        (
            "tex2D<float>(t, i, j + 0.5f)",
            wb.Texture(IMAGE, filter="linear"),
            (IMAGE + IMAGE[:, [0, *range(7)]]) / 2,
        ),
        (
            "tex2D<float>(t, (i + 1.5f) / 8, (j + 1.5f) / 4)",
            wb.Texture(IMAGE, address=("wrap", "border"), normalized_coords=True),
            np.pad(np.roll(IMAGE, -1, 1)[1:], [(0, 1), (0, 0)]),
        ),
    ],
)
def test_a_texture_is_sampled_as_its_options_say(read, texture, expected):
    assert verdict(sampling(texture, read, expect=expected.reshape(4, 8).astype("f4"))) == "ok"


@pytest.mark.gpu
def test_textures_in_a_struct_and_beside_it_are_swept_and_planned():
    kernel = sampling(
        wb.Texture(IMAGE),
        "tex2D<float>(t, i + V, j) + image.gain * tex2D<float>(image.texels, i, j)",
        {"texels": wb.Texture(VOLUME[0]), "gain": 2.0},
        expect=lambda t, texels: t + 2 * texels,
        knobs={"V": [0, 1]},
    )
    assert statuses(sweep(kernel).frame) == {0: "ok", 1: "wrong"}
    plan = wb.plan(kernel)
    np.testing.assert_allclose(plan()["y"], IMAGE + 2 * VOLUME[0], rtol=1e-6)
    assert json.loads(plan.to_json())["problems"][0]["textures"]["t"]["filter"] == "point"
    with pytest.raises(wb.Error, match="'t'"):
        plan(t=IMAGE)


def test_other_texels_or_options_do_not_share_a_verdict():
    def identity(texture):
        problem, solver = sampling(texture).read()
        return problem.data_hash, repr(solver.launch_geometry(problem.scalars, {}))

    textures = [wb.Texture(IMAGE), wb.Texture(IMAGE + 1), wb.Texture(IMAGE, filter="linear")]
    assert len({*map(identity, textures), identity(wb.Texture(IMAGE.copy()))}) == 3


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (IMAGE, r"takes wb.Texture\(array\)"),
        (wb.Texture([1.0]), "made of an array, not list"),
        (wb.Texture(IMAGE.astype("f8")), "texture 't': It is float64"),
        (wb.Texture(IMAGE[:0]), "not empty"),
        (wb.Texture(VOLUME[None]), "1 to 3 axes"),
        (wb.Texture(IMAGE, lanes=3), "1, 2 or 4"),
        (wb.Texture(IMAGE, lanes=4), "last axis must hold the 4 lanes"),
        (wb.Texture(IMAGE, filter="liner"), "linear"),
        (wb.Texture(IMAGE, address="warp"), "wrap"),
        (wb.Texture(IMAGE, address=["wrap"] * 3), "3 modes, and the texture has 2"),
        (wb.Texture(IMAGE, normalized_values=True), "8 or 16 bits"),
        (wb.Texture(BYTES, filter="linear"), "Only floats can be interpolated"),
        (wb.Texture(IMAGE, linear_memory=True), "Linear memory has one axis"),
    ],
)
def test_what_cannot_be_a_texture_is_refused_with_its_cause(given, cause):
    with pytest.raises(wb.Error, match=cause):
        sampling(given)


def test_a_texture_cannot_follow_a_knob():
    with pytest.raises(wb.Error, match="cannot follow a knob"):
        sampling(lambda V: wb.Texture(IMAGE + V), knobs={"V": [0, 1]})


def test_a_texture_is_refused_where_no_texture_object_is_taken():
    args = {"y": IMAGE, "x": wb.Texture(IMAGE)}
    with pytest.raises(wb.Error, match=r"`float \*x` of f is no cudaTextureObject_t"):
        wb.Kernel("__global__ void f(float *y, float *x) {}", "f", args=args, block=1, grid=1)
    with pytest.raises(wb.Error, match="is for CUDA"):
        wb.Kernel("void f(float *y, unsigned long x) {}", "f", args=args)
