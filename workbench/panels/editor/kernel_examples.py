"""What Kernel mode starts with, by engine."""

from workbench.panels.editor.form_arguments import Argument
from workbench.panels.editor.kernel_form import KernelForm

_TRANSPOSE = """\
// Each knob arrives as a macro.
void transpose(float *y, const float *x, int n) {
  for (int i0 = 0; i0 < n; i0 += ROWS)
    for (int j0 = 0; j0 < n; j0 += COLUMNS)
      for (int i = i0; i < i0 + ROWS; i++)
        for (int j = j0; j < j0 + COLUMNS; j++)
          y[j * n + i] = x[i * n + j];
}
"""

_SAXPY = """\
// Each knob arrives as a macro.
__global__ void saxpy(float *y, const float *x, float a, int n) {
  int first = blockIdx.x * BLOCK * UNROLL + threadIdx.x;
#pragma unroll
  for (int step = 0; step < UNROLL; step++) {
    int i = first + step * BLOCK;
    if (i < n) y[i] += a * x[i];
  }
}
"""

EXAMPLES = {
    "cpu": KernelForm(
        _TRANSPOSE,
        arguments={
            "y": Argument("float32", "n, n", "zeros", expected="x.T"),
            "x": Argument("float32", "n, n", "random"),
            "n": Argument("int32", "1024"),
        },
        knobs="ROWS = 1, 4, 16, 64\nCOLUMNS = 1, 4, 16, 64, 256",
        where="n % ROWS == 0\nn % COLUMNS == 0",
        bytes="8 * n * n",
    ),
    "cuda": KernelForm(
        _SAXPY,
        arguments={
            "y": Argument("float32", "n", "random", expected="y + a * x"),
            "x": Argument("float32", "n", "random"),
            "a": Argument("float32", "2"),
            "n": Argument("int32", "4194304"),
        },
        knobs="BLOCK = 64, 128, 256, 512, 1024\nUNROLL = 1, 2, 4, 8",
        block="BLOCK",
        grid="ceil_div(n, BLOCK * UNROLL)",
        flops="2 * n",
        bytes="12 * n",
    ),
}
