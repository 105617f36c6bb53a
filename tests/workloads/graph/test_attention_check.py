"""Attention's check passes kernels that round as tensor cores do, and fails those with the usual faults."""

from dataclasses import replace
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


def flash(case, q, k, v, *optional, fault=None, backwards=False):
    """An online softmax in f32, with the weights rounded to the operands' dtype."""
    batch, heads, kv_heads, queries, keys, d = case.sizes
    out, optional = np.zeros((batch, heads, queries, v.shape[-1]), np.float32), list(optional)
    lengths = optional.pop() if case.lengths and fault != "ignores lengths" else [keys] * batch
    for b, h in np.ndindex(batch, heads):
        kv = b, h % kv_heads if fault == "wrong KV head" else h * kv_heads // heads
        aligned_to = keys if fault == "aligns to the cache's end" else lengths[b]
        seen = visible(queries, keys, aligned_to, case.causal, case.window) & (np.arange(keys) < lengths[b])
        before, after = np.roll(seen, 1, 1), np.roll(seen, -1, 1)
        before[:, 0] = after[:, -1] = False
        edges = {"one more at the end": seen | before, "one fewer at the end": seen & after}
        edges |= {"one more at the start": seen | after, "one fewer at the start": seen & before}
        seen = edges.get(fault, seen)
        if case.bias and fault != "ignores the mask":
            seen = seen & np.broadcast_to(optional[0], (batch, heads, queries, keys))[b, h].astype(bool)
        values = v[kv].astype(np.float32)
        if fault != "reads V past the length":
            values[lengths[b] :] = 0
        scores = np.where(seen, q[b, h].astype(np.float32) @ k[kv].astype(np.float32).T * d**-0.5, -np.inf)
        largest, total = np.full((queries, 1), -np.inf, np.float32), np.zeros((queries, 1), np.float32)
        for start in range(0, keys, TILE)[:: -1 if backwards else 1]:
            if fault == "drops a tile" and start == 11 * TILE:
                continue
            tile = scores[:, start : start + TILE]
            highest = np.maximum(largest, tile.max(1, keepdims=True))
            if fault == "keeps the first maximum":
                highest = np.where(np.isfinite(largest), largest, highest)
            origin = highest if fault == "subtracts -inf" else np.where(highest == -np.inf, 0, highest)
            weights, rescale = np.exp(tile - origin), np.exp(largest - origin)
            out[b, h] *= 1 if fault == "never rescales" else rescale
            out[b, h] += weights.astype(q.dtype).astype(np.float32) @ values[start : start + TILE]
            largest, total = highest, total * rescale + weights.sum(1, keepdims=True)
        out[b, h] /= total if fault == "divides by 0" else np.where(total == 0, 1, total)
    return out


def check(case, **options):
    (problem,), meter = problems_of(case.graph()), open_meter(find_device("cpu"))
    bench = ProblemBench(meter, problem)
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


# A decoding step over a long row leaves each fault the fewest chances to show.
WINDOWED = AttentionCase((1, 2, 1, 2, 9000, 32), causal="bottom_right", window=6000)
RAGGED = AttentionCase((1, 4, 2, 40, 700, 32), causal="bottom_right", lengths=(0,))
MASKED = AttentionCase((2, 2, 2, 20, 300, 16), "f16", bias=((2, 1, 20, 300), "u8"))
LONG = AttentionCase((1, 4, 1, 16, 32768, 8))
FAULTS = [
    *((WINDOWED, f"one {change} at the {edge}") for change in ("more", "fewer") for edge in ("start", "end")),
    *((RAGGED, fault) for fault in ("ignores lengths", "aligns to the cache's end", "wrong KV head")),
    *((RAGGED, fault) for fault in ("reads V past the length", "divides by 0")),
    *((MASKED, fault) for fault in ("ignores the mask", "subtracts -inf", "divides by 0")),
    (LONG, "drops a tile"),
]


@pytest.mark.parametrize(("case", "fault"), FAULTS, ids=[fault for _, fault in FAULTS])
def test_a_fault_is_wrong(case, fault):
    with pytest.raises(Wrong, match="elements of the output are wrong"):
        check(case, fault=fault)


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("fault", ["never rescales", "keeps the first maximum"])
def test_a_fault_in_rescaling_is_wrong_in_either_direction(fault, backwards):
    with pytest.raises(Wrong, match="These inputs had outliers"):
        check(WINDOWED, fault=fault, backwards=backwards)


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f32"])
def test_rounding_is_no_fault(dtype):
    for case in (WINDOWED, RAGGED, MASKED, AttentionCase((1, 1, 1, 600, 600, 128), causal=True)):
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
