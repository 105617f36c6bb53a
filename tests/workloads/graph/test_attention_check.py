"""Attention's check passes kernels that round as tensor cores do, and fails those with the usual faults."""

from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec

import numpy as np
import pytest
from solvers.attention_cases import AttentionCase, visible

import workbench as wb
from workbench.engines.cpu.engine import host_array
from workbench.engines.registry import find_device, open_meter
from workbench.graph.fusion import problems_of
from workbench.solvers.attention.cpu_tiled import CpuAttention
from workbench.solvers.attention.cuda_general import CudaAttentionGeneral
from workbench.tensors.dtypes import numpy_dtype
from workbench.workloads.bench import Wrong
from workbench.workloads.graph.bench import ProblemBench

TILE = 128
MOST_STEPS = 16  # a longer row takes several tiles in each


def keys_seen(case, length, fault):
    queries, keys = case.sizes[3:5]
    length += {"a length of one more": 1, "a length of one fewer": -1}.get(fault, 0)
    aligned_to = keys if fault == "aligns to the cache's end" else length
    causal = {"top left": True, "bottom right": "bottom_right"}.get(fault, case.causal)
    seen = visible(queries, keys, aligned_to, causal, case.window) & (np.arange(keys) < length)
    before, after = np.roll(seen, 1, 1), np.roll(seen, -1, 1)
    before[:, 0] = after[:, -1] = False
    edges = {"one more at the end": seen | before, "one fewer at the end": seen & after}
    edges |= {"one more at the start": seen | after, "one fewer at the start": seen & before}
    edges["drops a tile"] = seen & (np.arange(keys) // TILE != 11)
    return edges.get(fault, seen)


def added_by(bias, scale, fault):
    bias = np.where(bias, 0, -np.inf) if bias.dtype == np.uint8 else bias
    faulty = {"shifts the bias": np.roll(bias, 1, -1), "scales the bias": bias * scale}
    return 0 if fault == "ignores the bias" else faulty.get(fault, bias).astype(np.float32)


def online_softmax(scores, values, dtype, fault, backwards):
    """In f32, with the weights rounded to `dtype`."""
    largest = np.full((len(scores), 1), 0 if fault == "starts its maximum at 0" else -np.inf, np.float32)
    total, out = np.zeros_like(largest), np.zeros((len(scores), values.shape[1]), np.float32)
    step = max(len(values) // MOST_STEPS, TILE)
    for start in range(0, len(values), step)[:: -1 if backwards else 1]:
        tile = scores[:, start : start + step]
        highest = np.maximum(largest, tile.max(1, keepdims=True))
        if fault == "keeps the first maximum":
            highest = np.where(np.isfinite(largest), largest, highest)
        origin = highest if fault == "subtracts -inf" else np.where(highest == -np.inf, 0, highest)
        weights, rescale = np.exp(tile - origin), np.exp(largest - origin)
        if fault == "rescales by a power of 2":
            rescale = np.exp2(largest - origin)
        out *= 1 if fault == "never rescales the output" else rescale
        total *= 1 if fault == "never rescales the total" else rescale
        out += weights.astype(dtype).astype(np.float32) @ values[start : start + step]
        largest, total = highest, total + weights.sum(1, keepdims=True)
    return out / (total if fault == "divides by 0" else np.where(total == 0, 1, total))


def flash(case, q, k, v, *optional, fault=None, backwards=False):
    batch, heads, kv_heads, queries, keys, d = case.sizes
    out = np.zeros((batch, heads, queries, v.shape[-1]), np.float32)
    lengths = optional[-1] if case.lengths and fault != "ignores lengths" else [keys] * batch
    bias = added_by(optional[0], d**-0.5, fault) if case.bias else 0
    for b in range(batch):
        seen = keys_seen(case, lengths[b], fault)
        for h in range(heads):
            kv = b, h % kv_heads if fault == "wrong KV head" else h * kv_heads // heads
            scores = q[b, h].astype(np.float32) @ k[kv].astype(np.float32).T * d**-0.5
            scores += np.broadcast_to(np.float32(bias), (batch, heads, queries, keys))[b, h]
            scores, values = np.where(seen, scores, -np.inf), v[kv].astype(np.float32)
            if fault != "reads V past the length":
                values[lengths[b] :] = 0
            if fault == "counts a tile's padding as a key":
                scores, values = np.pad(scores, ((0, 0), (0, 1))), np.pad(values, ((0, 1), (0, 0)))
            out[b, h] = online_softmax(scores, values, q.dtype, fault, backwards)
    return out


@lru_cache(maxsize=1)
def bench_of(problem):
    return ProblemBench(open_meter(find_device("cpu")), problem)


def check(case, **options):
    (problem,) = problems_of(case.graph())
    bench = bench_of(problem)
    *inputs, out = (
        spec.view(host_array(slot.buffer.pointer, spec.nbytes, numpy_dtype(spec.dtype)))
        for spec, slot in zip((*problem.inputs, problem.output), bench.slots, strict=True)
    )

    def run():
        bench.restore()
        with np.errstate(all="ignore"):
            out[...] = flash(case, *inputs, **options)
        bench.check()

    bench.stress(run)
    run()


# A decoding step over a long row leaves each fault the fewest chances to show, and bf16 allows the most.
KEYS = 32767
LONG = AttentionCase((1, 2, 1, 4, KEYS, 8))
WINDOWED = replace(LONG, causal="bottom_right", window=20000)
CACHED = replace(LONG, lengths=(0,))
CAUSAL = AttentionCase((1, 1, 1, 700, 701, 16), causal=True)
RAGGED = AttentionCase((1, 4, 2, 40, 700, 32), causal="bottom_right", lengths=(0,))
MASKED = AttentionCase((2, 2, 2, 20, 300, 16), "f16", bias=((2, 1, 20, 300), "u8"))
STARTS, ENDS = ([f"one {change} at the {edge}" for change in ("more", "fewer")] for edge in ("start", "end"))
FAULTS = {
    "long": (LONG, ["drops a tile", "counts a tile's padding as a key", "starts its maximum at 0"]),
    "window": (WINDOWED, [*STARTS, *ENDS, "top left"]),
    "two-sided": (replace(LONG, window=(1, 30000)), [*STARTS, *ENDS]),
    "causal": (CAUSAL, [*ENDS, "bottom right"]),
    "cache": (CACHED, ["a length of one more", "a length of one fewer", "reads V past the length"]),
    "ragged": (RAGGED, ["ignores lengths", "aligns to the cache's end", "wrong KV head", "divides by 0"]),
    "mask": (MASKED, ["ignores the bias", "subtracts -inf", "divides by 0"]),
    "padding-mask": (replace(LONG, bias=((KEYS,), "u8")), ["ignores the bias", "shifts the bias"]),
    "bias": (replace(LONG, bias=((4, KEYS), "bf16")), ["shifts the bias", "scales the bias"]),
}
RESCALING = ["never rescales the output", "never rescales the total", "rescales by a power of 2"]


@pytest.mark.parametrize(("case", "faults"), FAULTS.values(), ids=FAULTS)
def test_a_kernel_passes_until_it_is_given_a_fault(case, faults):
    check(case)
    for fault in faults:
        with pytest.raises(Wrong, match="elements of the output are wrong"):
            check(case, fault=fault)
            pytest.fail(f"It passed with the fault: {fault}")


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("fault", [*RESCALING, "keeps the first maximum"])
def test_a_fault_in_rescaling_is_wrong_in_either_direction(fault, backwards):
    with pytest.raises(Wrong, match="These inputs had outliers"):
        check(WINDOWED, fault=fault, backwards=backwards)


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f32"])
def test_rounding_is_no_fault(dtype):
    for case in (RAGGED, MASKED, AttentionCase((1, 1, 1, 600, 600, 128), causal=True)):
        check(replace(case, dtype=dtype, out_dtype="f32"), backwards=dtype == "f16")


# Each is a change to the text of the shipped kernels.
EDITS = {
    "none": {},
    "no rescale": {"out[i][c] *= rescale": "out[i][c] *= 1", "out[c], rescale,": "out[c], NULL,"},
    "off by one": {"position - LEFT_LIMIT": "position - LEFT_LIMIT - 1"},
    "top left": {"BOTTOM_RIGHT ? query + length - QUERIES : query": "query"},
    "length ignored": {"return HAS_KV_LENGTHS ?": "return 0 ?"},
}


class Edited(wb.Solver):
    id = "edited"

    def __init__(self, solver):
        self.solver, self.engine = solver, solver.engine

    def refusal(self, problem, device):
        return None

    def space(self, problem, device):
        return wb.Space([self.knob("edit", list(EDITS))])

    def solution(self, problem, device, config):
        guess = self.solver.guess(problem, device, self.solver.space(problem, device))[0]
        solution = self.solver.solution(problem, device, guess)
        (source,) = solution.kernels
        text, mask = source.text, source.headers["attention_mask.h"]
        for old, new in EDITS[config["edited.edit"]].items():
            text, mask = text.replace(old, new), mask.replace(old, new)
        edited = replace(source, text=text, headers={**source.headers, "attention_mask.h": mask})
        return replace(solution, kernels=[edited])


def test_a_sweep_times_the_shipped_kernel_and_none_of_its_broken_copies(engine):
    case = AttentionCase((1, 4, 2, 30, 900, 32), causal="bottom_right", window=500, lengths=(0,))
    wb.register_solver(Edited(CpuAttention() if engine == "cpu" else CudaAttentionGeneral()))
    try:
        frame = wb.sweep(case.graph(), engine=engine, solver="edited", progress=False).frame
    finally:
        wb.unregister_solver("edited")
    ours = frame[~frame.is_baseline]
    passed = ours[ours.status == "ok"]
    assert sorted(ours.status) == ["ok", *["wrong"] * (len(EDITS) - 1)] and "none" in passed.config.item()
    assert ours[ours.status == "wrong"].time_us.isna().all()
    assert frame[frame.is_baseline].status.item() == "ok" or (engine == "cuda" and not find_spec("torch"))
