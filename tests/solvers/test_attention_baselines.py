"""PyTorch's SDPA gets a fused call for awkward problems too, and every way of calling it is right."""

import pytest
from attention_cases import ATTENTIONS, BOTTOM, AttentionCase

from workbench.engines.registry import find_device, open_meter
from workbench.graph.fusion import problems_of
from workbench.solvers.baselines.registry import library_calls
from workbench.workloads.graph.bench import ProblemBench

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # a back end says why it declines

FOLDED, SKIPPING = "heads as more queries", "is_causal beside the mask"
# Each with words from the name of a call that must pass.
CASES = {
    "transposed-keys": (AttentionCase((2, 2, 2, 40, 50, 16), layouts="abcd abdc abcd abcd"), ""),
    "odd-head-sizes": (AttentionCase((1, 2, 2, 40, 50, 7), "f32", value_dim=19), ""),
    "unaligned-views": (ATTENTIONS["odd-fused-qkv"], ""),
    "drafts": (AttentionCase((2, 6, 2, 3, 70, 16), causal=BOTTOM), FOLDED),
    "grouped-bias": (AttentionCase((2, 6, 2, 5, 70, 16), causal=True, bias=((6, 1, 70), "bf16")), FOLDED),
    "grouped-padding": (AttentionCase((2, 6, 2, 1, 70, 16), bias=((2, 1, 1, 70), "u8")), FOLDED),
    "causal-bias": (AttentionCase((1, 2, 2, 90, 90, 16), causal=True, bias=((2, 1, 90), "bf16")), SKIPPING),
}
ON_A_GPU = {
    "window": (AttentionCase((1, 4, 2, 70, 200, 64), "bf16", BOTTOM, 50), "FlashAttention, with its own"),
    "f32-window": (AttentionCase((1, 4, 2, 70, 200, 64), "f32", BOTTOM, 50), "efficient, with its own"),
}


@pytest.mark.parametrize(
    ("name", "engine_name"),
    [
        *((name, "cpu") for name in CASES),
        *(pytest.param(name, "cuda", marks=pytest.mark.gpu) for name in CASES | ON_A_GPU),
    ],
)
def test_a_fused_call_is_right(name, engine_name):
    if engine_name == "cuda" and not torch.cuda.is_available():
        pytest.skip("This PyTorch sees no GPU.")
    (case, words), device = (CASES | ON_A_GPU)[name], find_device(engine_name)
    (problem,), meter, passed = problems_of(case.graph()), open_meter(device), []
    with meter.engine.active():
        bench = ProblemBench(meter, problem)
        for call in next(iter(library_calls(problem, device, bench.params))):
            bench.restore()
            try:
                call.launch()
            except RuntimeError:  # this back end does not take the problem
                continue
            call.launch()  # the one that is timed may take a shorter path
            call.publish()
            bench.check(is_fused=False)
            passed.append(call.name)
    assert any(words in each for each in passed), passed
