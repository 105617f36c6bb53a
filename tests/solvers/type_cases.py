"""Matmuls of every dtype, with scales and zero points, each with its answer written in plain NumPy."""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

import workbench as wb

STORED = {
    **{"f64": np.float64, "f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16},
    **{"f8_e5m2": ml_dtypes.float8_e5m2, "f8_e4m3": ml_dtypes.float8_e4m3fn},
    **{"s32": np.int32, "s8": np.int8, "u8": np.uint8, "s4": np.int8, "u4": np.uint8},
}
PACKED = {"s4x2": "s4", "u4x2": "u4"}
RANGES = {"s32": (-(2**31), 2**31 - 1), "s8": (-128, 127), "u8": (0, 255), "s4": (-8, 7), "u4": (0, 15)}


def unpack(packed, dtype):
    """Written apart from the product's own unpacking."""
    values = np.repeat(packed, 2, axis=-2)
    values[..., 0::2, :] %= 16
    values[..., 1::2, :] //= 16
    return np.where(values >= 8, values - 16, values) if dtype == "s4x2" else values


def drawn(rng, shape, dtype):
    dtype = "u8" if dtype in PACKED else dtype
    if dtype not in RANGES:
        return rng.standard_normal(shape).astype(STORED[dtype])
    return rng.integers(*RANGES["s8" if dtype == "s32" else dtype], shape, endpoint=True).astype(
        STORED[dtype]
    )


@dataclass
class Typed:
    """`scales` and `zero_points` are each a number, or a shape and a dtype."""

    types: str
    sizes: tuple = (72, 256, 48)
    tags: str = "ab:ba:ab"
    fpmath: str | None = None
    scales: object = None
    zero_points: object = None
    constant: bool = False
    batch: tuple = ()
    # What a sum may lose, as a share of its terms' root sum of squares.
    loses: float = 1e-4
    with_bias: bool = False
    specs: dict = field(init=False)

    def __post_init__(self):
        (m, k, n), (a, b, _) = self.sizes, self.types.split(":")
        self.specs = {"a": ((*self.batch, m, k), a), "b": ((*self.batch, k // (1 + (b in PACKED)), n), b)}
        self.specs |= {
            n: spec for n in ("scales", "zero_points") if isinstance(spec := getattr(self, n), tuple)
        }
        self.specs |= {"bias": ((n,), a)} if self.with_bias else {}

    def graph(self):
        g, (*tags, out_tag) = wb.Graph(), self.tags.split(":")
        layouts = dict(zip("ab", tags, strict=True))
        t = {
            name: g.tensor(
                name, *spec, layout=layouts.get(name, "any"), constant=self.constant and name == "b"
            )
            for name, spec in self.specs.items()
        }
        parameters = {name: t.get(name, getattr(self, name)) for name in ("scales", "zero_points")}
        y = g.matmul(t["a"], t["b"], fpmath=self.fpmath, **parameters)
        y = g.relu(y + t["bias"]) if self.with_bias else y
        g.output("y", y, dtype=self.types.split(":")[2], layout=out_tag)
        return g

    def inputs(self):
        rng = np.random.default_rng(0)
        return {name: drawn(rng, *spec) for name, spec in self.specs.items()}

    def check(self, results, inputs):
        found, out = results["y"], self.types.split(":")[2]
        values = {name: array.astype(np.float64) for name, array in inputs.items()}
        if (dtype := self.specs["b"][1]) in PACKED:
            values["b"] = unpack(values["b"], dtype)

        def spread_over_k(name, neutral):
            given = np.atleast_2d(values.get(name, getattr(self, name) or neutral))
            return np.repeat(given, self.sizes[1] // given.shape[-2], axis=-2)

        a, b = values["a"], (values["b"] - spread_over_k("zero_points", 0)) * spread_over_k("scales", 1)
        exact, slack = a @ b, self.loses * np.sqrt(a**2 @ b**2)
        exact = np.maximum(exact + values["bias"], 0) if self.with_bias else exact
        assert found.dtype == STORED[out] and found.shape == exact.shape
        if out in RANGES:
            low, high = (np.clip(np.rint(exact + sign * slack), *RANGES[out]) for sign in (-1, 1))
        else:
            limits = ml_dtypes.finfo(found.dtype)
            slack += float(limits.eps) * np.abs(exact) + float(limits.smallest_subnormal)
            low, high = (
                np.clip(exact + sign * slack, float(limits.min), float(limits.max)) for sign in (-1, 1)
            )
            found = np.clip(found.astype(np.float64), float(limits.min), float(limits.max))
        assert ((low <= found) & (found <= high)).all(), np.abs(found - exact).max()


FP8, ROUNDED, DECODE = {"loses": 2**-6}, {"loses": 2**-5}, (13, 1024, 200)
TYPED = {
    "f64": Typed("f64:f64:f64", (33, 70, 41), "ba:ab:ab", loses=1e-14, with_bias=True),
    "tf32": Typed("f32:f32:f32", (200, 132, 72), fpmath="tf32", loses=2**-7),
    "tf32-transposed": Typed("f32:f32:f32", (40, 70, 56), "ba:ab:ba", "tf32", loses=2**-7),
    "f32-as-bf16": Typed("f32:f32:f32", (40, 100, 56), "ab:ab:ab", "bf16", **ROUNDED),
    "f32-by-u8": Typed("f32:u8:bf16", (20, 50, 30), fpmath="strict:true"),
    "f32-by-s8-as-f16": Typed("f32:s8:f32", fpmath="f16:true", loses=2**-8),
    # Sums far beyond 2**24, where f32 would round.
    "u8-exact": Typed("u8:u8:s32", (136, 4112, 40), loses=0),
    "s8-bias": Typed("s8:s8:s32", (200, 272, 88), loses=0, with_bias=True),
    "s8-odd": Typed("s8:u4:f32", (19, 45, 33), "ba:ab:ab", loses=0),
    "u8-requantised": Typed("u8:s8:s8", scales=0.0005, loses=1e-6),
    "s8-per-channel": Typed("s8:s8:bf16", scales=((48,), "f32"), loses=1e-6),
    "s8-by-shifted-u4": Typed("s8:u4:s32", zero_points=((4, 48), "u4"), loses=0),
    "u8-by-shifted-u8": Typed("u8:u8:s32", zero_points=128, loses=0),
    "s8-grouped": Typed("s8:s4:f32", scales=((8, 48), "f16")),
    "fp8": Typed("f8_e4m3:f8_e4m3:bf16", (200, 400, 80), **FP8),
    "fp8-mixed": Typed("f8_e5m2:f8_e4m3:f8_e4m3", (40, 100, 56), "ba:ab:ab", **FP8),
    "fp8-fast": Typed("f8_e4m3:f8_e5m2:f32", (72, 512, 48), fpmath="any", loses=2**-4),
    "f16-to-u8": Typed("f16:f16:u8"),
    "bf16-by-fp8": Typed("bf16:f8_e4m3:f8_e5m2", tags="ab:ab:ba"),
    "s4-grouped-odd": Typed(
        "bf16:s4:f32",
        (70, 90, 35),
        "ab:ab:ab",
        scales=((9, 35), "f32"),
        zero_points=((3, 1), "s8"),
        **ROUNDED,
    ),
    "s4-strict": Typed("f16:s4:f32", fpmath="strict", scales=((2, 48), "f16"), zero_points=3),
    "decode-bf16": Typed("bf16:bf16:bf16", (1, 1032, 200), with_bias=True),
    "decode-f16-batched": Typed("f16:f16:f32", (30, 512, 40), "abc:acb:acb", batch=(3,)),
    "decode-s8": Typed("bf16:s8:f32", (40, 1040, 72), scales=((72,), "bf16")),
    "decode-fp8": Typed("f16:f8_e4m3:f16", DECODE),
    "decode-u8-grouped": Typed(
        "f16:u8:f32", DECODE, scales=((8, 200), "f16"), zero_points=((200,), "u8"), loses=2**-8
    ),
    "decode-s4": Typed("bf16:s4:bf16", DECODE, scales=((8, 200), "bf16"), constant=True, **ROUNDED),
    "packed-u4": Typed(
        "bf16:u4x2:bf16", (70, 384, 200), scales=((3, 200), "bf16"), zero_points=((3, 200), "u4"), **ROUNDED
    ),
    "packed-s4-constant": Typed("f16:s4x2:f32", (13, 544, 80), "ab:ab:ab", constant=True, with_bias=True),
    "packed-s4-by-s8": Typed("s8:s4x2:s32", (19, 46, 33), "ab:ab:ba", loses=0),
    "decode-u4-small-groups": Typed(
        "f16:u4:f32",
        (5, 1056, 72),
        "abc:abc:abc",
        None,
        ((2, 33, 72), "f32"),
        ((11, 72), "u4"),
        True,
        (2,),
        2**-8,
    ),
}
