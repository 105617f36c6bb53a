"""What the preprocessor does to a kernel's knobs and parameters."""

import json
import shutil

import numpy as np
import pytest
from plans.plan_helpers import made_up_gpu
from tuning.twins import X, by_knob, doubling, statuses, sweep, twin

import workbench as wb
from workbench.engines.compiling import compile_kernel
from workbench.engines.registry import find_device

Y = np.zeros(1, np.float32)
BODY = "\nKERNEL k(float *y) { y[0] = TILE; }\n"
ENGINES = pytest.mark.parametrize("language", ["cpu", "cuda"])


def tiled(language, text, values=(4, 8), **options):
    return twin(language, text, "k", **{"args": {"y": Y}, "knobs": {"TILE": values}} | options)


def build(kernel, **config):
    solver = kernel.snapshot()[1]
    if solver.engine == "cuda":
        pytest.importorskip("cuda.bindings.nvrtc")
    return compile_kernel(
        solver.specialise(config), made_up_gpu(80) if solver.engine == "cuda" else find_device("cpu")
    )


@pytest.mark.parametrize(
    "text",
    [
        "#define TILE 16",
        "/* a\nb */ # define \\\n TILE 16 /* c\n*/",
        "#undef TILE\n#define TILE 16",
        "#ifdef TILE\n#undef TILE\n#endif\nenum { TILE = 16 };",
        '#include "sizes.h"',
        "#if MODE\n#define TILE 16\n#else\n#define TILE 32\n#endif",
        "#if MODE\nstatic const int TILE = 16;\n#else\nstatic const int TILE =\n 32;\n#endif",
        "constexpr unsigned OTHER = 2, TILE{OTHER * 8};",
        "struct Sizes { static constexpr int TILE = 16; };\nconst int TILE = Sizes::TILE;",
    ],
)
def test_a_knob_takes_the_place_of_the_sources_own_value(engine, text, tmp_path):
    (tmp_path / "sizes.h").write_text("#pragma once\n#define TILE 16\n")
    knobs = {"TILE": [4, 8], **({"MODE": [0, 1]} if "MODE" in text else {})}
    kernel = tiled(engine, text + BODY, knobs=knobs, expect=[8], include_dirs=tmp_path)
    frame = sweep(kernel).frame
    verdicts = {(json.loads(row.config)["TILE"], row.status) for row in frame.itertuples()}
    assert verdicts == {(4, "wrong"), (8, "ok")} and not kernel.warnings


def test_a_local_constant_and_a_typedef_can_be_knobs(engine):
    text = "typedef int real;\nKERNEL k(float *y) { const int TILE = 16; y[0] = (real)(TILE + 0.5); }"
    kernel = tiled(engine, text, knobs={"TILE": [4, 8], "real": ["int", "float"]}, expect=[8.5])
    assert json.loads(sweep(kernel).best.config[0]) == {"TILE": 8, "real": "float"}
    assert "#define TILE 8\n" in wb.plan(kernel).to_header()


@ENGINES
@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("#undef TILE\nint n;", {}, r"kernel\.cu?:4: this #undef overrides the knob TILE"),
        ("", {"flags": "-D TILE=16"}, "-DTILE and the knob"),
        ("#define TILE(a) 16", {}, "macro with parameters"),
        ("const int TILE = 1;", {"values": [0.25, 0.5]}, "would round"),
    ],
)
def test_a_knob_that_could_not_take_effect_is_refused(language, text, options, words):
    with pytest.raises(wb.Error, match=words):
        tiled(language, text + BODY, **options)


@pytest.mark.parametrize(
    ("text", "name", "words"),
    [
        ("KERNEL k(float *y) { int TILE = 16; y[0] = TILE; }", "k", r"kernel\.cu:4 declares that name"),
        ("template <int TILE> __global__ void k(float *y) { y[0] = TILE; }", "k<16>", "leaves open"),
        (
            "#define TILE 16\nKERNEL other(float *y) { y[0] = TILE; }\nKERNEL k(float *y) {}",
            "k",
            "never uses",
        ),
        ("const int TILE = 16;\nKERNEL k(float *y) {}", "k", "never uses"),
    ],
)
def test_a_knob_that_misses_the_kernel_is_warned_of(text, name, words):
    with pytest.warns(UserWarning, match=words):
        twin("cuda", text, name, args={"y": Y}, knobs={"TILE": [4, 8]})


@pytest.mark.filterwarnings("error")
def test_a_knob_of_the_geometry_may_share_a_name_with_a_variable():
    text = "KERNEL k(float *y) { const int threads = blockDim.x; y[0] = threads; }"
    kernel = tiled("cuda", text, knobs={"threads": [32, 64]}, block="threads")
    assert "%ntid.x" in kernel.compile({"threads": 64}).ptx


@ENGINES
@pytest.mark.parametrize(
    "text",
    [
        "#ifndef TILE\n#define TILE 16\n#endif" + BODY,
        "#if !defined(TILE)\n#define TILE 16\n#endif" + BODY,
        "#ifdef TILE\n#else\n#define TILE 16\n#endif" + BODY,
        "#if 2 < 1\n#define TILE 16\n#endif" + BODY,
        "// #define TILE 16\n#define TILE_COUNT 2" + BODY,
        BODY + "#undef TILE",
    ],
)
@pytest.mark.filterwarnings("error")
def test_what_overrides_nothing(language, text):
    assert build(tiled(language, text), TILE=4).symbol == "k"


def test_a_knob_may_be_hidden_for_a_while():
    build(tiled("cpu", '#pragma push_macro("TILE")\n#undef TILE\n#pragma pop_macro("TILE")' + BODY), TILE=4)


@ENGINES
def test_each_config_is_judged_by_its_own_compile(language):
    kernel = tiled(language, "#if TILE == 8\n#undef TILE\n#define TILE 16\n#endif" + BODY, [4, 8, 32])
    build(kernel, TILE=4)
    with pytest.raises(wb.Error, match="overrides the knob TILE"):
        build(kernel, TILE=8)


@pytest.mark.parametrize("compiler", ["gcc", "clang", "nvrtc"])
def test_a_system_header_may_not_set_a_knob(compiler, monkeypatch):
    language, header, knob = (
        ("cuda", "math_constants.h", "CUDART_PI_F") if compiler == "nvrtc" else ("cpu", "stdio.h", "BUFSIZ")
    )
    if language == "cpu":
        monkeypatch.setenv("CC", shutil.which(compiler) or pytest.skip(f"There is no {compiler}"))
    kernel = tiled(language, f"#include <{header}>" + BODY.replace("TILE", knob), knobs={knob: [4]})
    with pytest.raises(wb.Error, match=f"overrides the knob {knob}. Rename"):
        build(kernel, **{knob: 4})


def test_kernel_tuners_guard(engine, tmp_path):
    text = """
    #ifndef kernel_tuner
    #define TILE 1
    #define untuned(a) (a + 10)
    #define STANDALONE
    #endif
    #ifdef STANDALONE
    #error not under a tuner
    #endif
    KERNEL k(float *y) { y[0] = untuned(TILE); }"""
    kernel = tiled(engine, text, expect=[18])
    assert statuses(sweep(kernel).frame, "TILE") == {4: "wrong", 8: "ok"}
    assert "#define kernel_tuner 1" in wb.plan(kernel).to_header()


@ENGINES
@pytest.mark.parametrize(
    "guard",
    [
        "#if !defined(kernel_tuner)",
        "#if !kernel_tuner",
        "#ifdef kernel_tuner\n#else",
        "#if kernel_tuner\n#else",
    ],
)
def test_other_spellings_of_the_guard(language, guard):
    text = f"{guard}\n#define TILE 1\n#define UNTUNED 3\n#endif" + BODY.replace("TILE", "TILE * UNTUNED")
    assert build(tiled(language, text), TILE=4).symbol == "k"


def test_an_untuned_block_size_is_the_launchs():
    text = "#ifndef kernel_tuner\n#define block_size_y 16\n#endif" + BODY.replace(
        "TILE", "TILE * block_size_y"
    )
    problem, solver = tiled("cuda", text, block=("TILE", 2)).snapshot()
    assert solver.solution(problem, None, {"TILE": 4}).kernels[0].defines["block_size_y"] == 2


@pytest.mark.parametrize(
    "text",
    [
        "",
        "// TILE",
        '#define S "TILE"',
        "#ifndef TILE\n#define TILE 1\n#endif",
        "#if 0\nint a = TILE;\n#endif",
        "#define UNUSED TILE",
    ],
)
def test_an_unused_knob_is_warned_of(text):
    with pytest.warns(UserWarning, match="never uses the knob TILE") as caught:
        kernel = tiled("cpu", text + "\nvoid k(float *y) {}", where="TILE > 0")
        kernel.snapshot()
    assert [str(warning.message) for warning in caught] == kernel.warnings


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("#if TILE > 4\n#endif", {}),
        ("#ifdef TILE\n#endif", {}),
        ("#define A TILE\n#define B A\nint b = B;", {}),
        ("int a = A;", {"flags": "-DA=TILE"}),
        ("int a = A;", {"knobs": {"TILE": [1], "A": ["TILE"]}}),
        ("#pragma unroll TILE", {}),
        ("", {"block": "TILE"}),
        ("", {"shared": lambda TILE: TILE}),
    ],
)
def test_what_counts_as_using_a_knob(text, options):
    assert tiled("cuda", text + "\nKERNEL k(float *y) {}", **options).warnings == []


@pytest.mark.parametrize(
    ("prelude", "parameter", "is_const"),
    [
        ("", "float const *restrict x", True),
        ("", "const float x[2][2]", True),
        ("", "const float (*x)[4]", True),
        ("", "const float *x __attribute__((aligned(16)))", True),
        ("", "const Pair<float, 2> *x", True),
        ("typedef const float in;", "in *x", True),
        ("typedef const float real, *in; typedef in in2;", "in2 x", True),
        ("typedef const struct { float a, b; } in;", "in *x", True),
        ("typedef float row[4];", "const row x", True),
        ("using in = const float *;", "in x", True),
        ("#define IN(type) const type *", "IN(float) x", True),
        ("#ifdef NO\n#define IN\n#else\n#define IN const\n#endif", "IN float *x", True),
        ("", "FROM_FLAG float *x", True),
        ("", "\n#if Q\nconst float *x\n#else\nconst double *x\n#endif\n", True),
        ("", "\n#if Q\nconst\n#endif\nfloat *x", False),
        ("", "float *const x", False),
        ("", "const float **x", False),
        ("typedef float *out;", "const out x", False),
        ("#define const", "const float *x", False),
    ],
)
def test_const_is_seen_however_it_is_spelt(prelude, parameter, is_const):
    source = f"{prelude}\nvoid k(float *y, {parameter}) {{ y[0] = Q; }}"
    kernel = wb.Kernel(source, "k", args={"y": Y, "x": Y}, knobs={"Q": [0, 1]}, flags="-DFROM_FLAG=const")
    assert kernel.snapshot()[0].writable == (("y",) if is_const else ("y", "x"))


@pytest.mark.parametrize("expect", [None, {"y": 2 * X}, {"y": 2 * X, "x": X}], ids=["none", "y", "both"])
def test_writing_to_a_const_array_is_wrong(engine, expect):
    source = """KERNEL twice(float *y, const float *x, int n) {
        EACH(i, n) { y[i] = 2 * x[i]; if (V == 1 && i == 5) ((int *)x)[i] ^= 1; } }"""
    frame = sweep(doubling(engine, source, expect=expect)).frame
    assert statuses(frame) == {0: "ok", 1: "wrong"}
    assert "overwrote x" in by_knob(frame)[1].message
