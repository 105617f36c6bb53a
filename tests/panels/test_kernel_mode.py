"""Kernel mode without a browser."""

import html
import threading
from dataclasses import replace

import ipywidgets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from panel_driver import SCALE, Driver, ours, run_python, scale_kernel, within

import workbench as wb
from workbench.engines.registry import why_no_gpu
from workbench.panels.editor.form_arguments import Argument
from workbench.panels.editor.form_fields import read_knobs
from workbench.panels.editor.kernel_check import check
from workbench.panels.editor.kernel_draft import KernelDraft
from workbench.panels.editor.kernel_examples import EXAMPLES
from workbench.panels.editor.kernel_form import KernelForm

DOUBLE = "void twice(float *y, const float *x, int n) { for (int i = 0; i < n; i++) y[i] = 2 * x[i]; }"


def kernel_mode():
    return Driver(wb.Workbench(engine="cpu")).open("Kernel", bar="Mode")


def beside(driver, control):
    """The HTML of the smallest card that holds a control, or else of what follows its row."""
    boxes = [box for box in driver.all(ipywidgets.Box) if control in within(box, ipywidgets.Widget)]
    if cards := [box for box in boxes if {"wb-card", "wb-columns"} & {*box._dom_classes}]:
        return " ".join(each.value for each in within(cards[-1], ipywidgets.HTML))
    siblings = boxes[-2].children
    return siblings[siblings.index(boxes[-1]) + 1].value


def test_the_example_is_tuned_planned_and_reproduced():
    driver = kernel_mode()
    driver.fill(**{"Value of n": "16"})
    driver.editor("Knobs").value = "ROWS = 4, 64\nCOLUMNS = [2, 8]"
    assert "Ready: 2 legal configs" in driver.text
    assert "of transpose: a restrictionn % ROWS == 0" in driver.open("Knobs").text
    driver.sweep()
    assert list(ours(driver.panel.frame).status) == ["ok", "ok"] and driver.panel.graph is None
    x = np.arange(256, dtype=np.float32).reshape(16, 16)
    np.testing.assert_array_equal(driver.panel.plan(x=x)["y"], x.T)
    assert run_python(driver.panel.python("Sweep"))["result"].frame.reused.all()


def test_the_arguments_follow_the_signature():
    driver = kernel_mode()
    driver.editor("Knobs").value = driver.editor("Restrictions").value = ""
    driver.editor("Source").value = "void f(double *y, const unsigned char *in, int n) { y[0] = in[0]; }"
    driver.fill(**{"Shape of in": "n / 2", "Expected y": "y + in_.sum()", "Fill of y": "ones"})
    driver.fill(**{"Value of n": "1024", "Shape of y": "(n, n)"})
    arguments = driver.panel.kernel.args
    assert (arguments["y"].dtype, arguments["y"].shape) == (np.float64, (1024, 1024))
    assert (arguments["in"].dtype, arguments["in"].shape) == (np.uint8, (512,))
    assert driver.panel.kernel.expect(**arguments)["y"][0, 0] == 1 + arguments["in"].sum()


@pytest.mark.parametrize(
    ("label", "text", "message"),
    [
        ("Value of n", "1.5", "is not a number that int32 holds"),
        ("Value of n", "2**40", "is not a number that int32 holds"),
        ("Value of n", "100000", "over the form's limit"),
        ("Dtype of x", "float64", "it is float64, and the kernel reads float32"),
        ("Bytes a call", "8 * m", "Bytes a call: In '8 * m': Unknown name 'm'"),
        ("FLOPs a call", "0", "above 0"),
        ("Shape of x", "m", "Unknown name 'm'"),
        ("Expected y", "x +", "must be a NumPy expression"),
        ("Expected y", "z", "name 'z' is not defined"),
    ],
)
def test_a_mistake_shows_beside_its_control(label, text, message):
    driver = kernel_mode()
    driver.fill(**{label: text})
    driver.wait_until(lambda: 'role="alert"' in driver.html)
    assert message in html.unescape(beside(driver, driver.control(label)))
    driver.wait_until(lambda: "Not ready" in driver.text)


@pytest.mark.parametrize(
    ("label", "text", "line", "message"),
    [
        ("Knobs", "ROWS = 1\n\nCOLUMNS = 2\nROWS = 4", 4, "ROWS is named twice"),
        ("Knobs", "ROWS = 1, 2\nCOLUMNS = 2 4", 2, "commas between"),
        ("Restrictions", "# even\nn % ROWS == 0\nTILE > 1", 3, "Unknown name"),
        ("Source", EXAMPLES["cpu"].source.replace("x[i * n + j]", "oops"), 7, "oops"),
        ("Source", EXAMPLES["cpu"].source.replace("int n) {", "int n {"), 2, "expected"),
        ("Source", "\n#undef ROWS\n" + EXAMPLES["cpu"].source, 2, "overrides the knob ROWS"),
        ("Knobs", "ROWS = 1\nCOLUMNS = 2\nn = 4, 8", 3, "n is a parameter too"),
    ],
    ids=["twice", "spaces", "restriction", "body", "signature", "define", "parameter"],
)
def test_a_mistake_in_an_editor_stands_on_its_line_and_the_panel_is_not_ready(label, text, line, message):
    driver = kernel_mode()
    editor = driver.editor(label)
    before, editor.value = editor.value, text
    driver.wait_until(lambda: line in editor.marked and "Not ready" in driver.text)
    assert message in editor.messages[str(line)] and message in beside(driver, editor)
    assert "Ready" in driver.open("Operations", bar="Mode").text
    assert "Not ready" in driver.open("Kernel", bar="Mode").text
    editor.value = before
    driver.wait_until(lambda: "Ready: 20 legal" in driver.text)
    assert editor.marked == [] and 'role="alert"' not in driver.html


def test_an_unused_knob_is_named_beside_the_knobs_until_it_goes():
    driver = kernel_mode()
    knobs = driver.editor("Knobs")
    before = knobs.value
    for text in ("SPARE = 1, 2", "SPARE = 1, 2, 3"):
        knobs.value = f"{before}\n{text}"
        assert "never uses the knob SPARE" in beside(driver, knobs)
    knobs.value = before
    assert "SPARE" not in driver.text


def test_the_function_is_neither_main_nor_a_helper():
    rest = "\nstatic int square(int a) { return a * a; }\nint main(int count, char **words) { return 0; }"
    assert KernelForm(DOUBLE + rest).function == "twice"


def test_a_kernel_is_ready_if_only_its_first_config_does_not_compile():
    driver = Driver(wb.Workbench(kernel=scale_kernel(MODE=[2, 0])))
    driver.wait_until(lambda: "It compiles with MODE=0, but not with MODE=2." in driver.text)
    assert "Ready: 2 legal" in driver.text and driver.editor("Source").marked == [3]


@pytest.mark.parametrize(("function", "is_usable"), [("erff", True), ("erfff", False)])
def test_a_call_to_a_function_that_does_not_exist_does_not_compile(function, is_usable):
    form = KernelForm(f"#include <math.h>\nvoid f(float *y) {{ y[0] = {function}(y[1]); }}")
    verdict = check(form.build(), threading.Event())
    assert verdict.is_usable == is_usable and ("2" in verdict.by_line()[1]) != is_usable


def test_an_error_in_a_knobs_value_stands_where_the_knob_is_used():
    form = KernelForm("void f(float *y) {\n  y[0] = VALUE;\n}", knobs="VALUE = oops")
    assert check(form.build(), threading.Event()).by_line()[0] == [2]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        *(
            (text, [0, 1, 2])
            for text in ("range(3)", "list(range(3))", "(0, 1, 2)", "{0, 1, 2};", "0, range(1, 3)")
        ),
        ("range(32, 2**7 + 1, 32)  # warps", [32, 64, 96, 128]),
        ("2**5, 1 << 6, 4*32, // sizes", [32, 64, 128]),
        ("-1, 0x10", [-1, 16]),
        ("0.5f, unsigned int, 'f(a, b) // #', \"x,y\"", ["0.5f", "unsigned int", "f(a, b) // #", "x,y"]),
    ],
)
def test_knobs_are_read_as_people_write_them(text, values):
    assert read_knobs(f"# the knobs\nMODE = {text}") == {"MODE": values}


@pytest.mark.parametrize(
    "text",
    [
        *("1 2 4", "1-4", "1..4", "1:4", "1; 2", "= 1", "", "[]", "[1, 2", "1, two", "np.arange(3)"),
        *(
            "[2**i for i in range(3)]",
            "range(0)",
            "range(1.5)",
            "range(1, 9, 0)",
            "range(10**30)",
            "range(10**6)",
        ),
    ],
)
def test_what_would_become_one_strange_value_is_refused(text):
    with pytest.raises(wb.Error, match="MODE"):
        read_knobs(f"MODE = {text}")


@given(st.text("range0123,()[]{}*<-.'\"\\ #/=\nA", max_size=14))
def test_no_text_for_a_knob_raises_anything_but_a_refusal(text):
    try:
        assert all(read_knobs(f"A = {text}").values())
    except wb.Error as refusal:
        assert refusal.line


def test_a_pasted_kernel_inherits_nothing_of_the_example():
    driver = kernel_mode()
    driver.editor("Source").value = DOUBLE
    assert "the settings of transpose are put aside" in driver.text
    assert driver.editor("Knobs").value == driver.editor("Restrictions").value == ""
    assert driver.control("Bytes a call").value == driver.control("Expected y").value == ""
    assert driver.panel.kernel.args["x"].shape == (int(driver.control("Value of n").value),)
    driver.sweep()
    trials = ours(driver.panel.frame)
    assert list(trials.status) == ["ok"] and trials[["bytes", "flops"]].isna().all(axis=None)
    driver.press("Bring them back")
    assert driver.control("Bytes a call").value == driver.panel.kernel.bytes == "8 * n * n"


@pytest.mark.gpu
def test_a_pasted_cuda_kernel_is_tuned_with_its_own_launch_and_counts():
    driver = Driver(wb.Workbench(engine="cuda")).open("Kernel", bar="Mode")
    driver.editor("Source").value = (
        "__global__ void twice(float *y, const float *x, int n) {\n"
        "  int i = blockIdx.x * THREADS + threadIdx.x;\n  if (i < n) y[i] = 2 * x[i];\n}"
    )
    driver.fill(Grid="")
    assert "needs a Block and a Grid" in driver.text
    driver.editor("Knobs").value = "THREADS = range(64, 193, 64)"
    driver.fill(Block="THREADS", Grid="ceil_div(n, THREADS)")
    driver.fill(**{"Shape of y": "n", "Shape of x": "n", "Expected y": "2 * x"})
    driver.wait_until(lambda: "It compiles with THREADS=64" in driver.text)
    driver.sweep()
    trials = ours(driver.panel.frame)
    assert list(trials.status) == ["ok"] * 3 and trials[["bytes", "flops"]].isna().all(axis=None)


def settings(form):
    return replace(form, source="", name="")


@pytest.mark.parametrize("engine", EXAMPLES)
def test_settings_follow_a_kernel_through_edits_and_come_back_with_it(engine):
    example = EXAMPLES[engine]
    draft, source = KernelDraft(example), example.source
    for old, new in (
        ("x[i", "1 * x[i"),
        (example.function, "mine"),
        ("int n)", "int n"),
        ("int n", "long n)"),
    ):
        source = source.replace(old, new)
        draft.edit("source", source)
    assert (draft.form.bytes, draft.form.knobs, draft.displaced) == (example.bytes, example.knobs, None)
    assert draft.form.arguments == example.arguments | {"n": replace(example.arguments["n"], dtype="int64")}
    mine = draft.form

    draft.edit("source", DOUBLE)
    draft.edit("bytes", "8 * n")
    draft.edit("source", DOUBLE.replace("twice", "copy").replace("2 * ", ""))
    assert draft.form.bytes == ""
    draft.edit("source", DOUBLE)
    assert draft.form.bytes == "8 * n"
    draft.edit("source", source)
    assert draft.form == mine


@pytest.mark.parametrize("engine", EXAMPLES)
def test_the_examples_signature_does_not_make_a_kernel_the_example(engine):
    example = EXAMPLES[engine]
    example = replace(example, knobs=example.knobs + ", 2048")
    draft, knob = KernelDraft(EXAMPLES[engine]), example.knobs.split()[0]
    draft.edit("knobs", example.knobs)
    draft.edit("source", example.source.partition("{")[0] + f"{{ y[0] = {knob}; }}")
    form = draft.form
    assert form.bytes == form.flops == form.where == form.arguments["y"].expected == ""
    assert "UNROLL" not in form.grid
    assert list(read_knobs(form.knobs)) == [knob]
    draft.edit("source", example.source)
    assert draft.form == example


def test_another_function_of_the_same_source_is_another_kernel():
    draft = KernelDraft(EXAMPLES["cpu"])
    draft.edit("source", f"{DOUBLE}\n{draft.form.source}")
    assert settings(draft.form) == settings(EXAMPLES["cpu"])
    draft.edit("name", "twice")
    assert draft.form.bytes == ""
    draft.edit("source", "void other(float *z) { z[0] = 1; }")
    assert draft.form.function == "other"


@pytest.mark.parametrize("change", [{"expected": ""}, {"size": "2 * n"}, {"dtype": "float64"}])
def test_the_examples_counts_end_with_its_work(change):
    draft = KernelDraft(EXAMPLES["cuda"])
    draft.edit_argument("n", Argument("int32", "64"))
    assert draft.form.bytes and draft.form.flops
    draft.edit_argument("y", replace(draft.form.arguments["y"], **change))
    assert draft.form.bytes == draft.form.flops == ""


@pytest.mark.parametrize(
    ("dtype", "text"), [("bool", "2"), ("float16", "1e6"), ("uint8", "-1"), ("float32", "'a'")]
)
def test_a_scalar_is_never_quietly_changed(dtype, text):
    with pytest.raises(wb.Error, match=f"not a number that {dtype} holds"):
        KernelForm("void f(float *y, T a) {}", arguments={"a": Argument(dtype, text)}).build()


def test_a_given_file_is_shown_as_start_reads_it(tmp_path):
    path = tmp_path / "twice.c"
    path.write_text(DOUBLE)
    x = np.ones(4, np.float32)
    driver = Driver(wb.Workbench(kernel=wb.Kernel(path, "twice", args={"y": x.copy(), "x": x, "n": 4})))
    path.write_text("\n" + DOUBLE.replace("2 * x[i]", "oops"))
    driver.sweep()
    assert driver.editor("Source").value == path.read_text()
    driver.wait_until(lambda: driver.editor("Source").marked == [2])


def test_a_given_kernels_source_is_edited_in_a_copy():
    kernel = scale_kernel(MODE=[0])
    driver = Driver(wb.Workbench(kernel=kernel))
    assert driver.panel.kernel is kernel
    driver.editor("Source").value = SCALE.replace("* x[i]", "* z[i]")
    driver.wait_until(lambda: driver.editor("Source").marked == [6])
    assert kernel.source == SCALE
    assert "z[i]" in run_python(driver.panel.python("Graph"), kernel=kernel)["kernel"].source
    driver.editor("Source").value = f"#undef MODE\n{SCALE}"
    assert driver.editor("Source").marked == [1]


def test_cuda_source_is_compiled_even_without_a_gpu():
    pytest.importorskip("cuda.bindings", reason="NVRTC is not installed")
    example = EXAMPLES["cuda"]
    verdict = check(example.build(), threading.Event())
    assert "It compiles with BLOCK=64 UNROLL=1" in verdict.summary and "registers" in verdict.log
    assert ("no GPU here" in verdict.summary) == bool(why_no_gpu())
    source = example.source.replace("a * x[i]", "oops").replace("int first", "int idle;\nint first")
    faulty, messages = check(replace(example, source=source).build(), threading.Event()).by_line()
    assert faulty == [8] and "oops" in messages["8"]


def test_quotes_and_backslashes_in_a_source_stay_source():
    source = '// """ \\\n\nvoid f(float *y) { y[0] = \'\\n\'; }'
    form = KernelForm(source, arguments={"y": Argument("float32", "1", "zeros")}, knobs="T = float4, 'a b'")
    kernel = form.build()
    assert kernel.source == source and kernel.knobs[0].choices == ("float4", "a b")
