"""Random graphs with their values, worked out in NumPy apart from the code under test."""

import math

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

from workbench.graph.graph import Graph

DTYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}

sizes = st.sampled_from([2, 3, 1, 2, 4, 3, 2, 6, 1, 2, 3, 4, 2, 0])
shapes = st.lists(sizes, max_size=4).map(tuple)
dtypes = st.sampled_from(list(DTYPES))

# These keep small whole numbers whole, and so exact in every dtype.
EXACT = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
_LARGEST_EXACT = 256


def layouts(rank):
    return st.permutations("abcdefghijkl"[:rank]).map("".join)


def strided(memory, shape, layout):
    """The logical array over flat memory, from the definition of a tag."""
    strides, step = [0] * len(shape), memory.itemsize
    for letter in reversed(layout):
        strides[ord(letter) - ord("a")] = step
        step *= shape[ord(letter) - ord("a")]
    assert memory.size == math.prod(shape)
    return np.lib.stride_tricks.as_strided(memory, shape, strides)


def same_size(rng, shape):
    """Another shape with as many elements."""
    rest, result = math.prod(shape), []
    if not rest:
        return tuple(rng.sample([0, 2, 3], 3))
    for _ in range(rng.randrange(4)):
        result.append(rng.choice([size for size in range(1, rest + 1) if rest % size == 0]))
        rest //= result[-1]
    return (*result, rest) if rest > 1 or rng.random() < 0.5 else tuple(result)


class RandomGraph:
    """`values` has every node's value. They are small whole numbers, so no rounding can change them."""

    def __init__(self, rng):
        self._rng = rng
        self.graph = Graph("random")
        self.values = {}
        self._input(tuple(self._size() for _ in range(rng.choice([0, 1, 2, 2, 2, 3, 3, 4]))))
        for _ in range(rng.randrange(1, 12)):
            self._grow()
        for number in range(rng.randrange(1, 4)):
            node = self._pick() if number else list(self.values)[-1]
            layout = rng.choice([None, self._layout(node.shape)])
            self.graph.output(f"out{number}", node, dtype=rng.choice([None, *DTYPES]), layout=layout)

    def _size(self):
        return self._rng.choice([1, 2, 2, 3, 4, 6] * 4 + [0])

    def _layout(self, shape):
        return "".join(self._rng.sample("abcdefghijkl"[: len(shape)], len(shape)))

    def _pick(self):
        return self._rng.choice(list(self.values)[-self._rng.choice([1, 1, 3, 99]) :])

    def _input(self, shape):
        name, dtype = f"in{len(self.values)}", self._rng.choice(list(DTYPES))
        node = self.graph.tensor(name, shape, dtype, layout=self._layout(shape))
        self.values[node] = np.random.default_rng(self._rng.randrange(99)).integers(-2, 3, shape) * 1.0
        return node

    def _add(self, value, op, *operands, **attributes):
        if np.all(np.abs(value) <= _LARGEST_EXACT):
            self.values[self.graph.node(op, *operands, **attributes)] = np.asarray(value)

    def _partner(self, works, fresh_shape):
        """An earlier node where one fits, which makes diamonds, or else a new input."""
        fitting = []
        for node, value in self.values.items():
            try:
                works(value)
            except ValueError:
                continue
            fitting.append(node)
        return self._rng.choice(fitting) if fitting and self._rng.random() < 0.6 else self._input(fresh_shape)

    def _grow(self):
        rng, x = self._rng, self._pick()
        value = self.values[x]
        kind = rng.choice(
            ["binary"] * 3
            + ["matmul"] * 3
            + ["amax"] * 2
            + ["number", "relu", "cast", "transpose", "reshape"]
        )
        op = rng.choice(list(EXACT))
        if kind == "binary":
            own = [size if rng.random() < 0.7 else 1 for size in x.shape][rng.randrange(2) :]
            wider = (2, *x.shape) if len(x.shape) < 4 and rng.random() < 0.2 else tuple(own)
            pair = rng.sample([x, self._partner(value.__add__, wider)], 2)
            self._add(EXACT[op](*(self.values[node] for node in pair)), op, *pair)
        elif kind == "matmul" and value.ndim >= 2:
            batch = x.shape[:-2] if rng.random() < 0.5 else ()
            w = self._partner(lambda v: value @ (v if v.ndim > 1 else 0), (*batch, x.shape[-1], self._size()))
            self._add(value @ self.values[w], "matmul", x, w, dtype=rng.choice([None, *DTYPES]))
        elif kind == "amax":
            axes = [axis for axis, size in enumerate(x.shape) if size and rng.random() < 0.5]
            keeps = rng.random() < 0.5
            self._add(value.max(tuple(axes), keepdims=keeps), "amax", x, axes=axes, keepdims=keeps)
        elif kind == "number":
            self._add(EXACT[op](3, value), op, 3, x)
        elif kind == "relu":
            self._add(np.clip(value, -1, 5), "relu", x, upper_clip=5, lower_clip=-1)
        elif kind == "cast":
            self._add(value, "cast", x, dtype=rng.choice(list(DTYPES)))
        elif kind == "transpose":
            axes = rng.sample(range(value.ndim), value.ndim)
            self._add(value.transpose(axes), "transpose", x, axes=axes)
        else:
            shape = same_size(rng, x.shape)
            self._add(value.reshape(shape), "reshape", x, shape=shape)
