"""Kernel mode on a user's own files, and on each kind of kernel that a cell can make. No browser."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from panel_driver import Driver, cells, ours, run_python

import workbench as wb
from workbench.engines.registry import get_backend, why_no_gpu
from workbench.history.analysis.versions import code_version
from workbench.panels.editor.kernel_examples import EXAMPLES
from workbench.panels.editor.kernel_form import KernelForm
from workbench.panels.editor.opening.files import OpenSources

TRAINING = Path(__file__).parents[1] / "fixtures" / "own_files" / "training.cu"
FILTERS = """// Größe in µm
#include <stdio.h>
#include "sizes.h"
void twice(float *y, const float *x, int n) {
    for (int i = 0; i < n; i += TILE)
        for (int j = 0; j < TILE; j++) y[i + j] = 2 * x[i + j];
}
void row_sums(double *sums, const double *m, int rows, int cols) {
    for (int r = 0; r < rows; r++) {
        double sum = 0;
        for (int c = 0; c < cols; c++) sum += m[r * cols + c];
        sums[r] = sum;
    }
}
int main(void) { puts("done"); }
"""


@pytest.fixture
def filters(tmp_path):
    """As Windows saves it, away from the working folder."""
    path = tmp_path / "my project" / "filters.c"
    path.parent.mkdir()
    shutil.copy(TRAINING.with_name("sizes.h"), path.parent)
    path.write_bytes(FILTERS.replace("\n", "\r\n").encode("utf-16"))
    return path


def opened(path, driver=None, engine="cpu"):
    driver = driver or Driver(wb.Workbench(engine=engine)).open("Kernel", bar="Mode")
    driver.fill(**{"Source file": str(path)})
    driver.enter("Source file")
    return driver


def code_of(driver, view):
    driver.open("Sweep").open(view, bar="Trial")
    driver.wait_until(lambda: not driver.editor("The trial's code").value.endswith("…"))
    return driver.editor("The trial's code").value


def test_an_unedited_file_becomes_a_checked_winner(filters):
    before = filters.read_bytes()
    driver = opened(filters.parent)
    driver.fill(Browse=dict(driver.control("Browse").options)["filters.c"])
    assert list(dict(driver.control("Kernel").options)) == ["twice (filters.c:4)", "row_sums (filters.c:8)"]
    assert driver.panel.kernel.args["m"].dtype == np.float64 and driver.panel.kernel.outputs == ("sums",)
    driver.fill(Kernel="twice")
    driver.press("+ TILE")
    assert driver.editor("Knobs").value == "TILE = 16, 8, 32" and not driver.offers("+ TILE")
    driver.fill(**{"Value of n": "64", "Fill of y": "output", "Expected y": "2 * x"})
    driver.fill(**{"More options": "baseline=lambda x: x + x, rtol=1e-6"})
    driver.sweep()
    assert list(driver.panel.frame.status) == ["ok"] * 4 and "of your baseline" in driver.text
    assert code_of(driver, "Export") == f"#define TILE {driver.panel.plan.configs[0]['TILE']}"
    assert run_python(driver.panel.python("Graph"))["kernel"].source == filters
    assert filters.read_bytes() == before


def test_edits_and_settings_outlast_other_kernels_other_files_and_bad_files(filters):
    driver, folder = opened(filters), filters.parent
    driver.fill(**{"Value of rows": "7", "Expected sums": "m.sum(1)"})
    edited = driver.editor("Source").value = FILTERS.replace("2 * x", "3 * x")
    driver.fill(Kernel="twice")
    driver.editor("Knobs").value = "TILE = 1, 2\nhalf typed"
    driver.fill(Kernel="row_sums")

    (folder / "empty.cu").touch()
    (folder / "a.out").write_bytes(b"\x7fELF\0\0\0\1")
    (folder / "main.c").write_text("int main() {}")
    for name, cause in {
        "absent.cu": "No such file",
        "empty.cu": "is empty",
        "a.out": "not text",
        "main.c": "defines no kernel",
        "model.py": "wb.Function",
    }.items():
        assert cause in opened(folder / name, driver).text and driver.editor("Source").value == edited
    driver.press("Close")
    assert driver.panel.kernel.name == "transpose"

    opened(filters, driver)
    assert driver.editor("Source").value == edited and driver.control("Expected sums").value == "m.sum(1)"
    kernel = run_python(driver.panel.python("Graph"))["kernel"]
    assert (kernel.source, kernel.source.path, kernel.args["rows"]) == (edited, filters, 7)
    driver.fill(Kernel="twice")
    assert driver.editor("Knobs").value == "TILE = 1, 2\nhalf typed"
    driver.press("Back to the file")
    assert driver.editor("Source").value == FILTERS

    filters.write_text(FILTERS.replace("2 * x", "oops * x"))
    driver.editor("Knobs").value = ""
    driver.open("Knobs").open("Graph")
    driver.wait_until(lambda: driver.editor("Source").marked == [6])


def test_each_kernel_of_a_cuda_file_makes_a_kernel_as_it_is_filled_in():
    sources = OpenSources(EXAMPLES["cpu"])
    sources.open(TRAINING)
    names = [each.name for each in sources.draft.form.kernels]
    assert names == ["add", "scale_rows", "product", "sums::total", "flip"]
    for name in names:
        sources.draft.pick(name)
        kernel = sources.draft.form.build()
        assert (kernel.name, len(kernel.knobs), kernel.warnings) == (name, 1, [])


def test_structs_vectors_and_null_pointers_have_rows(tmp_path):
    (tmp_path / "p.c").write_text(
        "typedef struct { float *y; float a; int n; } P;\ntypedef struct { float x, v; } Body;\n"
        "void f(P p, const Body *bodies, const float *bias) {\n"
        "  for (int i = 0; i < p.n; i++) p.y[i] = p.a * bodies[i].v + (bias ? bias[i] : 0);\n}"
    )
    driver = opened(tmp_path / "p.c")
    driver.fill(**{"Fill of bias": "null"})
    args = driver.panel.kernel.args
    assert args["bias"] is None
    np.testing.assert_array_equal(driver.panel.plan()["y"][:1024], args["bodies"][:1024, 1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rtol=", "as in a call"),
        ("1e-3", "its name"),
        ("rtoll=1", "rtol"),
        ("knobs={}", "gives knobs itself"),
    ],
)
def test_a_mistake_in_more_options_is_named(filters, text, message):
    driver = opened(filters)
    driver.fill(**{"More options": text})
    assert message in driver.text and "Not ready: More options" in driver.text


def test_all_that_a_given_kernel_has_is_shown_and_survives_an_edit():
    x = np.arange(64, dtype=np.float32)
    kernel = wb.Kernel(
        "void halves(float *t, const float *x, int n) { for (int i = 0; i < n; i++) t[i] = x[i] / D; }\n"
        "void copy(float *y, const float *t, int n) { for (int i = 0; i < n; i++) y[i] = t[i]; }",
        ["halves", "copy"],
        args={"y": 0 * x, "x": x, "t": wb.Scratch("n"), "n": 64},
        verify=lambda y: y == x / 2,
        knobs={"D": [2], "LEVEL": [2]},
        flags="-O{LEVEL}",
    )
    driver = Driver(wb.Workbench(kernel=kernel))
    for words in (
        "float32[64], numpy",
        "float32[n], scratch",
        "launch 2copy",
        "verifya function of y",
        "-O{LEVEL}",
    ):
        assert words in driver.text
    driver.wait_until(lambda: "It compiles with D=2" in driver.text)
    driver.editor("Source").value = kernel.source.replace("/ D", "* D")
    driver.sweep()
    assert cells(driver.table("Failures"))[0][0] == "wrong" and "verify" in driver.text


def doubled(x, way):
    return x + x if way == "add" else x * 2 if way == "multiply" else x * x


def function_of(x):
    knobs = {"way": ["add", "multiply", "square"]}
    return wb.Function(doubled, {"x": x}, knobs=knobs, expect=lambda x: 2 * x, baseline=lambda x: x * 2)


def check_the_results(driver, tmp_path, name, statuses):
    driver.sweep()
    assert sorted(ours(driver.panel.frame).status) == statuses
    assert "of your baseline" in driver.text and 'role="alert"' not in driver.html
    assert "wb-verdict" in driver.open("Analyse").html and 'role="alert"' not in driver.html
    wb.report(driver.panel.result, tmp_path / "report.html")
    assert name in (tmp_path / "report.html").read_text()


def test_a_function_is_shown_swept_and_exported(tmp_path):
    function = function_of(np.linspace(1, 3, 64))
    driver = Driver(wb.Workbench(kernel=function))
    assert driver.panel.kernel is function and "def doubled(x, way):" in driver.editor("Source").value
    assert driver.editor("Source").is_read_only and "Ready: 3 legal" in driver.text
    check_the_results(driver, tmp_path, "doubled", ["ok", "ok", "wrong"])
    assert code_of(driver, "Export") in ("doubled(x=x, way='add')", "doubled(x=x, way='multiply')")
    assert (
        "result" in cells(driver.table("Failures"))[0][2]
        and "CompilerPython" in driver.open("Measured", bar="Trial").text
    )
    assert code_of(driver, "Source") == driver.editor("Source").value


def triton_kernel():
    triton = pytest.importorskip("triton", reason="Triton is not installed")
    import triton.language as tl

    @triton.jit
    def twice(y, x, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + at, 2 * tl.load(x + at, at < n), at < n)

    x = np.linspace(1, 2, 1 << 16, dtype=np.float32)
    return wb.Kernel(
        twice,
        args={"y": 0 * x, "x": x, "n": len(x)},
        knobs={"BLOCK": [256, 1024, 100], "num_warps": [4]},
        grid="ceil_div(n, BLOCK)",
        expect={"y": 2 * x},
        baseline=lambda x: 2 * x,
    )


@pytest.mark.skipif(not why_no_gpu(), reason="There is a GPU")
@pytest.mark.parametrize("kind", ["cuda", "triton"])
def test_with_no_gpu_a_kernel_says_what_it_needs_and_compiles(kind):
    pytest.importorskip("cuda.bindings", reason="NVRTC is not installed")
    kernel = triton_kernel() if kind == "triton" else EXAMPLES["cuda"].build()
    driver = Driver(wb.Workbench(kernel=kernel))
    driver.wait_until(lambda: "Compiler:" in driver.text or 'role="alert"' in driver.html)
    assert f"Not ready: {kernel.name} cannot run here. The cuda engine needs" in driver.text
    assert "It compiles with BLOCK=" in driver.text and driver.panel.kernel is kernel
    if kind == "triton":
        assert "Compiler: Triton" in driver.text and "def twice" in driver.editor("Source").value
        code = kernel.config_code({"BLOCK": 256, "num_warps": 4})
        assert run_python(f"import triton\nmade = {code}")["made"].kwargs == {"BLOCK": 256}


def test_a_triton_kernels_configs_are_one_version_of_its_code():
    """Reports and the History tab leave out the trials of replaced versions."""
    problem, solver = triton_kernel().read()
    device, rows = get_backend("cuda").compile_target(), []
    for block in (256, 1024):
        (source,) = solver.solution(problem, device, {"BLOCK": block, "num_warps": 4}).kernels
        row = {"solver": "twice", "operation": "kernel", "source_hash": "same", "check_terms": None}
        rows.append(row | {"build": json.dumps([source.recipe])})
    assert rows[0] != rows[1] and code_version(rows[0]) == code_version(rows[1])


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("add", {"Expected c": "a + b"}),
        ("scale_rows", {}),
        ("product", {"Expected C": "A @ B", "More options": "atol=1e-3, rtol=1e-3"}),
        ("flip", {"Expected odata": "idata.T"}),
    ],
)
def test_a_cuda_file_is_swept_as_it_is_filled_in(name, expected):
    driver = opened(TRAINING, engine="cuda")
    driver.fill(Kernel=name, **expected)
    driver.sweep()
    trials = ours(driver.panel.frame)
    assert len(trials) >= 3 and set(trials.status) == {"ok"}, list(trials.message)
    assert "#define" in code_of(driver, "Export") and ".entry" in code_of(driver, "PTX")


@pytest.mark.gpu
def test_a_triton_kernel_is_swept_and_exported(tmp_path):
    driver = Driver(wb.Workbench(kernel=triton_kernel()))
    check_the_results(driver, tmp_path, "twice", ["compile_error", "ok", "ok"])
    assert "CompilerTriton" in driver.open("Sweep").text and "Registers" in driver.text
    assert ".entry" in code_of(driver, "PTX") and "STG" in code_of(driver, "SASS")
    made = run_python(f"import triton\nmade = {code_of(driver, 'Export')}")["made"]
    assert made.all_kwargs() == driver.panel.plan.to_triton_config().all_kwargs()


@pytest.mark.gpu
def test_a_pytorch_function_is_swept_on_the_gpu(tmp_path):
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    driver = Driver(wb.Workbench(kernel=function_of(torch.linspace(1, 3, 1 << 20, device="cuda"))))
    assert "torch on cuda:0" in driver.text
    check_the_results(driver, tmp_path, "doubled", ["ok", "ok", "wrong"])
    assert set(driver.panel.frame.engine) == {"cuda"} and "Host time" in driver.open("Sweep").text


def test_a_texture_parameter_starts_with_a_texture():
    source = "__global__ void f(float *y, cudaTextureObject_t t) { *y = tex2D<float>(t, 0, 0); }\n"
    assert isinstance(KernelForm(source, block="1", grid="1").build().args["t"], wb.Texture)
