"""Attention in benchdnn's grammar. benchdnn has no such driver, so these keys and options are our own."""

import re
from typing import NamedTuple

from workbench.core.errors import Error, Unsupported
from workbench.graph.graph import Graph
from workbench.problems.benchdnn.descriptors import UNNAMED, Label, read_keys
from workbench.problems.benchdnn.operands import computed_dtype, layout_of, masked_shape
from workbench.problems.benchdnn.options import Choice, check_honoured, value_of

KEYS = ("mb", "h", "kvh", "q", "k", "d", "dv")

_START = re.compile(f"(?:{'|'.join(KEYS)})[0-9]")
# No other driver has the key q.
_QUERIES = re.compile(r"(?:[^n]*[0-9_])?q[0-9]")


class Attention(NamedTuple):
    mb: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    head_dim: int
    value_dim: int
    label: Label = UNNAMED

    @property
    def driver(self) -> str:
        return "attention"

    @property
    def sizes(self) -> str:
        implied = {"kvh": self.heads, "k": self.queries, "dv": self.head_dim}
        pairs = zip(KEYS, self, strict=False)
        return "".join(f"{key}{size}" for key, size in pairs if size != implied.get(key))

    def graph(self, choice: Choice) -> Graph:
        q_dtype, kv_dtype, dst_dtype = check_honoured(choice)
        if q_dtype != kv_dtype:
            raise Unsupported(f"q, k and v have one type, so --dt={choice['dt']} is not supported.")
        g = Graph(self.label.name or self.sizes)
        q_tag, kv_tag, dst_tag = (layout_of(value_of(choice, name), 4) for name in ("stag", "wtag", "dtag"))
        q = g.tensor("q", (self.mb, self.heads, self.queries, self.head_dim), q_dtype, layout=q_tag)
        k, v = (
            g.tensor(name, (self.mb, self.kv_heads, self.keys, size), kv_dtype, layout=kv_tag)
            for name, size in (("k", self.head_dim), ("v", self.value_dim))
        )
        bias = lengths = None
        if "bias" in choice:
            dtype, mask = choice["bias"].split(":")
            shape = masked_shape((self.mb, self.heads, self.queries, self.keys), int(mask))
            bias = g.tensor("bias", shape, computed_dtype(dtype))
        if "kv-lengths" in choice:
            lengths = g.tensor("kv_lengths", (self.mb,), "s32")
        sides = [int(side) for side in choice["window"].split(":")] if "window" in choice else []
        window = sides[0] if len(sides) == 1 else sides or None
        scale = float(choice["scale"]) if "scale" in choice else None
        result = g.attention(q, k, v, choice.get("causal", False), scale, bias, window, lengths)
        g.output("dst", result, dtype=dst_dtype, layout=dst_tag)
        return g


def is_attention(text: str) -> bool:
    return bool(_START.match(text) and _QUERIES.match(text))


def read_attention(text: str) -> Attention:
    words, label = read_keys(text, "attention", KEYS)
    given = {key: int(word) for key, word in words.items()}
    if not given.keys() >= {"h", "q", "d"}:
        raise Error("An attention descriptor needs h, q and d, as in mb2h32kvh8q1024d128.")
    implied = {"mb": 1, "kvh": given["h"], "k": given["q"], "dv": given["d"]}
    mb, heads, kv_heads, queries, keys, head_dim, value_dim = ((implied | given)[key] for key in KEYS)
    if not kv_heads or heads % kv_heads:
        raise Error(f"The heads, h{heads}, must be a multiple of the KV heads, kvh{kv_heads}.")
    return Attention(mb, heads, kv_heads, queries, keys, head_dim, value_dim, label)
