"""The problems that every solver is held to, each with its answer written in plain NumPy."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

import workbench as wb
from workbench.engines.device import Device, cuda_arch

DTYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
SHARED_MEMORY = {75: 65536, 80: 166912, 86: 101376, 89: 101376, 90: 232448, 100: 232448, 120: 101376}

erf = np.vectorize(math.erf, otypes=[float])


def made_up_gpu(capability):
    from workbench.engines.cuda.nvrtc import nvrtc_version

    compiler = "NVRTC {}.{}".format(*nvrtc_version())
    options = {"capability": capability, "shared_memory": SHARED_MEMORY[capability]}
    return Device("cuda", f"sm_{capability}", cuda_arch(capability), 132, 2**36, compiler, **options)


def gelu_tanh(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


@dataclass
class Case:
    tensors: dict  # name: (shape, dtype, layout)
    build: Callable
    answer: Callable
    output: dict = field(default_factory=dict)
    reduction: int | None = None  # the length of its sums, for the tolerance

    def graph(self):
        graph = wb.Graph()
        made = {
            n: graph.tensor(n, shape, dtype, layout=tag) for n, (shape, dtype, tag) in self.tensors.items()
        }
        for name, tensor in _by_name(self.build(graph, **made)).items():
            graph.output(name, tensor, **self.output)
        return graph

    def inputs(self):
        rng = np.random.default_rng(0)
        return {
            n: rng.standard_normal(shape).astype(DTYPES[dtype])
            for n, (shape, dtype, _) in self.tensors.items()
        }

    def check(self, actual, inputs):
        """Takes the output y, or all of them by name."""
        answers = _by_name(self.answer(**{name: array.astype(np.float64) for name, array in inputs.items()}))
        reduction = self.reduction or (inputs["a"].shape[-1] if "a" in inputs else 1)
        for name, found in _by_name(actual).items():
            assert found.shape == answers[name].shape
            rtol = max(float(ml_dtypes.finfo(found.dtype).eps), 1e-5)
            np.testing.assert_allclose(
                found.astype(np.float64), answers[name], rtol, 2e-6 * reduction, equal_nan=False, err_msg=name
            )


def _by_name(results):
    return results if isinstance(results, dict) else {"y": results}


def product(a, b, operand_dtypes, tags=("any", "any"), **output):
    first, _, second = operand_dtypes.partition(":")
    tensors = {"a": (a, first, tags[0]), "b": (b, second or first, tags[1])}
    return Case(tensors, lambda g, a, b: a @ b, lambda a, b: a @ b, output)


def chain(shape, dtype, build, answer, **others):
    return Case({"x": (shape, dtype, "any"), **others}, build, answer)


MATMULS = {
    # Sizes that are multiples of 8 and of nothing larger: ragged, yet open to the tensor cores.
    **{
        f"ragged-{a}-{b}": product((328, 200), (200, 280), dtype, (a, b))
        for a, b, dtype in [
            ("ab", "ab", "bf16"),
            ("ab", "ba", "f16"),
            ("ba", "ab", "f16"),
            ("ba", "ba", "bf16"),
        ]
    },
    "odd": product((67, 131), (131, 45), "f32"),
    "odd-transposed": product((67, 131), (131, 45), "bf16", ("ba", "ba")),
    "odd-output": product((67, 72), (72, 45), "bf16", ("ab", "ba")),
    "long-odd-rows": product((21, 531), (531, 523), "bf16"),
    "one-element": product((1, 1), (1, 1), "f32"),
    "tiny": product((1, 8), (8, 8), "f16"),
    "one-column": product((9, 16), (16, 1), "bf16"),
    "outer-product": product((24, 1), (1, 16), "bf16"),
    "empty-reduction": product((5, 0), (0, 7), "f32"),
    "deep": product((8, 4104), (4104, 16), "bf16", ("ab", "ba"), dtype="f32"),
    "mixed-dtypes": product((20, 36), (36, 28), "f16:bf16"),
    "column-major-output": product((72, 40), (40, 136), "f16", layout="ba"),
    "broadcast-batches": product((2, 1, 40, 24), (3, 24, 56), "bf16"),
    "shared-weights": product((3, 50, 64), (64, 48), "bf16", ("abc", "ba")),
    "interleaved-heads": product((2, 3, 40, 16), (2, 3, 16, 24), "f16", ("acbd", "adbc"), layout="acbd"),
    "batch-innermost": product((3, 9, 16), (3, 16, 8), "bf16", layout="bca"),
    # More tiles than a GPU has multiprocessors, so that persistent blocks take several each.
    "many-tiles": product((150, 136, 72), (150, 72, 136), "bf16", ("abc", "acb")),
    "bias-gelu": Case(
        {"a": ((130, 72), "bf16", "ab"), "b": ((72, 88), "bf16", "ba"), "bias": ((88,), "bf16", "a")},
        lambda g, a, b, bias: g.gelu_tanh(a @ b + bias),
        lambda a, b, bias: gelu_tanh(a @ b + bias),
    ),
    "residual-clip": Case(
        {
            "a": ((2, 70, 32), "f16", "abc"),
            "b": ((2, 32, 40), "f16", "abc"),
            "scale": ((70, 1), "f32", "ab"),
            "skip": ((2, 70, 40), "f16", "acb"),
        },
        lambda g, a, b, scale, skip: g.relu((a @ b) * scale - skip, negative_slope=0.1, upper_clip=6),
        lambda a, b, scale, skip: np.minimum(np.maximum(z := (a @ b) * scale - skip, 0.1 * z), 6),
        {"dtype": "f16"},
    ),
}

CHAINS = {
    "arithmetic": chain(
        (1003,),
        "f32",
        lambda g, x, w: g.max(g.min(x - w, 1.5), x * w) / (g.abs(w) + 1),
        lambda x, w: np.maximum(np.minimum(x - w, 1.5), x * w) / (np.abs(w) + 1),
        w=((1003,), "f32", "a"),
    ),
    "gates": chain(
        (33, 64),
        "f32",
        lambda g, x: g.gelu_erf(3 * x) + g.gelu_tanh(2 * x) * 0.5 + g.swish(x, beta=1.7),
        lambda x: (
            1.5 * x * (1 + erf(3 * x / math.sqrt(2))) + gelu_tanh(2 * x) * 0.5 + x / (1 + np.exp(-1.7 * x))
        ),
    ),
    "functions": chain(
        (5, 7, 9),
        "f16",
        lambda g, x, w: g.sqrt(g.exp(x)) + g.sigmoid(w) * g.tanh(x),
        lambda x, w: np.sqrt(np.exp(x)) + np.tanh(x) / (1 + np.exp(-w)),
        w=((7, 1), "f16", "ab"),
    ),
    "row-bias": chain(
        (37, 72),
        "bf16",
        lambda g, x, w: g.relu(x + w, lower_clip=-0.5, upper_clip=1),
        lambda x, w: np.clip(x + w, -0.5, 1),
        w=((72,), "bf16", "a"),
    ),
    "casts": chain(
        (4099,),
        "f32",
        lambda g, x: g.cast(g.cast(x, "bf16"), "f32") - g.cast(g.cast(x, "f16"), "f32") * 0.5,
        lambda x: (
            x.astype(np.float32).astype(ml_dtypes.bfloat16).astype(float)
            - x.astype(np.float16).astype(float) * 0.5
        ),
    ),
    "transposing-copy": chain((19, 40), "bf16", lambda g, x: x.T, lambda x: x.T),
    "no-axes": chain((), "f32", lambda g, x: g.exp(x), lambda x: np.exp(x)),
}
