"""The most that a device can compute, and the most that it can move."""

import re
from dataclasses import dataclass

import pandas as pd

from workbench.engines.device import Device
from workbench.graph.dtypes import FP8
from workbench.graph.graph import Graph
from workbench.plots.trials import require

MEASURED = "best measured"

# NVIDIA's published peaks, by the driver's name: f32 TFLOP/s, dense 16-bit TFLOP/s, and GB/s.
_PUBLISHED = {
    "NVIDIA H200": (67, 989, 4800),
    "NVIDIA H100 80GB HBM3": (67, 989, 3350),
    "NVIDIA H100 NVL": (60, 835, 3900),
    "NVIDIA H100 PCIe": (51, 756, 2000),
    "NVIDIA A100-SXM4-80GB": (19.5, 312, 2039),
    "NVIDIA A100-SXM4-40GB": (19.5, 312, 1555),
    "NVIDIA A100 80GB PCIe": (19.5, 312, 1935),
    "NVIDIA A100-PCIE-40GB": (19.5, 312, 1555),
    "NVIDIA A10": (31.2, 125, 600),
    "NVIDIA L40S": (91.6, 362, 864),
    "NVIDIA L4": (30.3, 121, 300),
    "Tesla T4": (8.1, 65, 320),
}
_AGAINST_16_BITS = {"tf32": 0.5, "f16": 1, "bf16": 1, **dict.fromkeys((*FP8, "s8", "u8"), 2)}
# Only a trial that leans hard on one resource, and for long enough, says what that resource can do.
_STREAMING_BYTES, _STREAMING_INTENSITY = 64 << 20, 2
_COMPUTING_FLOPS, _COMPUTING_INTENSITY = 1e9, 100


@dataclass(frozen=True)
class Roofs:
    """In FLOP/s and bytes a second. Either is None where nothing shows it."""

    flops: float | None = None
    bandwidth: float | None = None
    source: str = "given"

    @staticmethod
    def of(device: str, dtype: str, frame: pd.DataFrame) -> "Roofs":
        """The published peaks, or else the best rates among `frame`'s trials on the device, baselines too."""
        if device in _PUBLISHED and dtype != "f64":
            single, half, gigabytes = _PUBLISHED[device]
            peak = half * _AGAINST_16_BITS[dtype] if dtype in _AGAINST_16_BITS else single
            return Roofs(peak * 1e12, gigabytes * 1e9, "published")
        require(frame, "flops", "bytes", "dtypes", "timing_method")
        rows = frame[["device", "time_us", "flops", "bytes", "dtypes", "timing_method"]]
        rows = rows[(rows["device"] == device) & (rows["time_us"] > 0)]
        intensity = rows["flops"] / rows["bytes"]
        is_cold = rows["timing_method"].fillna("").str.startswith("cold")
        streaming = rows[is_cold & (rows["bytes"] >= _STREAMING_BYTES) & (intensity <= _STREAMING_INTENSITY)]
        is_alike = rows["dtypes"].fillna("").str.startswith(f"{dtype}:")
        computing = rows[is_alike & (rows["flops"] >= _COMPUTING_FLOPS) & (intensity >= _COMPUTING_INTENSITY)]
        flops, bandwidth = (
            float((some[amount] / some["time_us"]).max() * 1e6) if len(some) else None
            for some, amount in ((computing, "flops"), (streaming, "bytes"))
        )
        return Roofs(flops, bandwidth, MEASURED)

    @staticmethod
    def for_trial(trial: pd.Series, frame: pd.DataFrame) -> "Roofs":
        return Roofs.of(trial["device"], roof_dtype(trial), frame)

    @property
    def is_complete(self) -> bool:
        return bool(self.flops and self.bandwidth)


def operand_dtype(trial: pd.Series) -> str:
    """A user's kernel declares none, and counts as f32."""
    return trial["dtypes"].partition(":")[0] if isinstance(trial["dtypes"], str) else "f32"


def roof_dtype(trial: pd.Series) -> str:
    """Published peaks are those of what the operands may be rounded to."""
    mode = re.search(r" fpmath=(tf32|bf16|f16)\b", trial["problem"])
    return mode[1] if mode and trial["device"] in _PUBLISHED else operand_dtype(trial)


def probe_graph(device: Device, dtype: str) -> Graph:
    """A large matmul and a large sum of arrays. Sweeping it gives `Roofs.of` something to go by."""
    side = 4096 if device.engine == "cuda" else 1024
    graph = Graph("roofs")
    graph.output("product", graph.tensor("a", (side, side), dtype) @ graph.tensor("b", (side, side), dtype))
    length = (side << 13,)
    graph.output("sum", graph.tensor("x", length) + graph.tensor("y", length))
    return graph
