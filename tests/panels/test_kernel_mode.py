"""Kernel mode without a browser."""

from dataclasses import replace

import numpy as np
import pytest
from panel_driver import SCALE, Driver, ours, run_python, scale_kernel

import workbench as wb
from workbench.engines.selection import why_no_cuda
from workbench.panels.editor.kernel_examples import EXAMPLES
from workbench.panels.editor.kernel_form import Argument, KernelForm, check, faulty_lines


def kernel_mode():
    return Driver(wb.Workbench(engine="cpu")).open("Kernel", bar="Mode")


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
        ("Shape of x", "m", "Unknown name 'm'"),
        ("Expected y", "x +", "must be a NumPy expression"),
        ("Expected y", "z", "name 'z' is not defined"),
        ("Function", "other", "Unknown function 'other'"),
    ],
)
def test_a_mistake_shows_beside_the_source(label, text, message):
    driver = kernel_mode()
    driver.fill(**{label: text})
    driver.wait_until(lambda: 'role="alert"' in driver.html)
    assert message in driver.text


def test_a_given_kernels_source_is_edited_in_a_copy():
    kernel = scale_kernel(MODE=[0])
    driver = Driver(wb.Workbench(kernel=kernel))
    assert driver.panel.kernel is kernel
    driver.editor("Source").value = SCALE.replace("* x[i]", "* z[i]")
    driver.wait_until(lambda: driver.editor("Source").marked == [6])
    assert kernel.source == SCALE
    assert "z[i]" in run_python(driver.panel.python("Graph"), kernel=kernel)["kernel"].source


def test_cuda_source_is_compiled_even_without_a_gpu():
    pytest.importorskip("cuda.bindings", reason="NVRTC is not installed")
    example = EXAMPLES["cuda"]
    verdict = check(example.build())
    assert "It compiles with BLOCK=64 UNROLL=1" in verdict and "registers" in verdict
    assert ("no GPU here" in verdict) == bool(why_no_cuda())
    with pytest.raises(wb.Error, match="oops") as caught:
        check(replace(example, source=example.source.replace("a * x[i]", "oops")).build())
    assert faulty_lines(caught.value) == [7]


def test_quotes_and_backslashes_in_a_source_stay_source():
    source = '// """ \\\n\nvoid f(float *y) { y[0] = \'\\n\'; }'
    form = KernelForm(source, arguments={"y": Argument("float32", "1", "zeros")}, knobs="T = float4, 'a b'")
    kernel = form.build()
    assert kernel.source == source and kernel.knobs[0].choices == ("float4", "a b")
