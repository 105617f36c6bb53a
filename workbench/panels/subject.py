"""What to tune: a matmul set by a form, or the graph or kernel that the user gave.

Each of these widgets has `subject()`, and a form calls `on_change` when its answer changes.
"""

from collections.abc import Callable, Sequence

import ipywidgets

from workbench.core.errors import whole_number
from workbench.graph.dtypes import DTYPES
from workbench.graph.graph import Graph
from workbench.panels.markup import field, tag
from workbench.solvers.offers import AnyProblem
from workbench.solvers.own.kernel import Kernel

_ACTIVATIONS = ("relu", "gelu_tanh", "gelu_erf", "swish", "sigmoid", "tanh")
_LAYOUTS = (("row-major", "ab"), ("column-major", "ba"))
_BATCHED = {"ab": "abc", "ba": "acb"}


def matmul_graph(
    m: int,
    n: int,
    k: int,
    *,
    batch: int = 1,
    dtype: str = "f32",
    a_layout: str = "ab",
    b_layout: str = "ab",
    bias: bool = False,
    activation: str | None = None,
) -> Graph:
    """y = activation(a @ b + bias). The layouts are those of one matrix of the batch."""
    for name, size in (("M", m), ("N", n), ("K", k), ("Batch", batch)):
        whole_number(name, size, 1)
    outer: tuple[int, ...] = ()
    if batch > 1:
        outer, a_layout, b_layout = (batch,), _BATCHED[a_layout], _BATCHED[b_layout]
    graph = Graph("matmul")
    a = graph.tensor("a", (*outer, m, k), dtype, layout=a_layout)
    y = a @ graph.tensor("b", (*outer, k, n), dtype, layout=b_layout)
    if bias:
        y = y + graph.tensor("bias", (n,), dtype)
    graph.output("y", graph.node(activation, y) if activation else y)
    return graph


class MatmulForm(ipywidgets.Box):
    def __init__(self, engine: str, on_change: Callable[[], None]) -> None:
        # A first sweep should show the device's strength, and take seconds.
        size, dtype = (4096, "bf16") if engine == "cuda" else (512, "f32")
        self._fields = {
            "m": field("M", ipywidgets.IntText(size)),
            "n": field("N", ipywidgets.IntText(size)),
            "k": field("K", ipywidgets.IntText(size)),
            "batch": field("Batch", ipywidgets.IntText(1)),
            "a_layout": field("A (M×K)", ipywidgets.Dropdown(options=_LAYOUTS)).add_class("wb-wide"),
            "b_layout": field("B (K×N)", ipywidgets.Dropdown(options=_LAYOUTS)).add_class("wb-wide"),
            "dtype": field("Dtype", ipywidgets.Dropdown(options=list(DTYPES), value=dtype)),
            "bias": field("Bias", ipywidgets.Dropdown(options=[("no", False), ("yes", True)])),
            "activation": field(
                "Activation", ipywidgets.Dropdown(options=[("none", ""), *((a, a) for a in _ACTIVATIONS)])
            ).add_class("wb-wide"),
        }
        super().__init__(list(self._fields.values()))
        self.add_class("wb-form")
        for control in self.children:
            control.observe(lambda _: on_change(), "value")

    def subject(self) -> Graph:
        return matmul_graph(**{name: control.value for name, control in self._fields.items()})


class GivenSubject(ipywidgets.HTML):
    def __init__(self, subject: Graph | Kernel, problems: Sequence[AnyProblem]) -> None:
        kind = "Kernel" if isinstance(subject, Kernel) else "Graph"
        keys = [tag("div", "wb-code", problem) for problem in problems]
        super().__init__(
            tag("div", "wb-given", tag("div", "", f"{kind} ", tag("b", "", subject.name)), *keys)
        )
        self._subject = subject

    def subject(self) -> Graph | Kernel:
        return self._subject
