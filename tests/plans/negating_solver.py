"""A solver as another package would write it. Its text also serves as a notebook's cell."""

import numpy as np

import workbench as wb

SOURCE = """
void negate(float *y, const float *x, long n) {
  for (long i = 0; i < n; i += STEP)
    for (long j = i; j < n && j < i + STEP; j++) y[j] = -x[j];
}
"""


def negation(size=100):
    g = wb.Graph("negation")
    g.output("y", -g.tensor("x", (size,)))
    return g


class Negate(wb.Solver):
    id = "negate"
    engine = "cpu"
    priority = 50

    def refusal(self, problem, device):
        return None if [str(step) for step in problem.steps] == ["mul(x0,-1.0)"] else "it only negates"

    def space(self, problem, device):
        return wb.Space([self.knob("step", [4, 16], "Elements in one pass")])

    def solution(self, problem, device, config):
        size = np.int64(problem.output.size)

        def factory(kernels):
            return wb.Invoker(lambda params: [kernels[0].bind(params.outputs[0], params.inputs[0], size)])

        source = wb.KernelSource("negate.c", SOURCE, "negate", defines=self.defines(config))
        return wb.Solution([source], factory)
