"""Functions that call other libraries' kernels on a GPU."""

import numpy as np
import pytest
from tuning.twins import by_knob, statuses, sweep
from workloads.function.function_cases import X, array, host

import workbench as wb

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


def test_a_choice_of_attention_back_ends(torch):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def attend(q, k, v, backend):
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v)

    args = {name: torch.randn(2, 256, 4, 64, device="cuda").bfloat16().transpose(1, 2) for name in "qkv"}
    backends = [SDPBackend.MATH, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]

    def exact(q, k, v):
        return (q.double() @ k.double().mT / 8).softmax(-1) @ v.double()

    f = wb.Function(attend, args, knobs={"backend": backends}, expect=exact)
    frame = sweep(f).frame
    assert list(frame.status) == ["ok"] * 3, list(frame.message)
    plan = wb.plan(f)
    assert torch.equal(plan(**args)["result"], attend(**args, **plan.configs[0]))


def test_a_model_on_a_side_stream_and_in_a_cuda_graph(torch):
    model = torch.nn.Sequential(torch.nn.Linear(25, 64), torch.nn.GELU()).cuda().requires_grad_(False)

    def run(x, way):
        if way == "graph":
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                y = model(x)
            graph.replay()
            torch.cuda.synchronize()
            return y
        with torch.cuda.stream(torch.cuda.Stream() if way == "side" else None):
            torch.cuda._sleep(1_000_000)  # cycles, and no GPU runs at 4 GHz
            return model(x)

    ways = ["default", "side", "graph"]
    f = wb.Function(run, {"x": array("torch.cuda", X)}, knobs={"way": ways}, expect=lambda x: model(x))
    rows = by_knob(sweep(f).frame, "way")
    assert [rows[way].status for way in ways] == ["ok"] * 3, [row.message for row in rows.values()]
    assert min(*rows["default"].samples_us, *rows["side"].samples_us) > 250


@pytest.mark.parametrize("library", ["torch.cuda", "cupy"])
def test_a_numba_kernel(library):
    pytest.importorskip(library.partition(".")[0])
    cuda = pytest.importorskip("numba.cuda")

    @cuda.jit
    def double(x, y):
        i = cuda.grid(1)
        if i < x.size:
            y[i] = 2 * x[i]

    def launch(x, y, block):
        double[-(-len(x) // block), block](x, y)

    args = {"x": array(library, X.ravel()), "y": array(library, 0 * X.ravel())}
    try:
        launch(**args, block=64)
    except Exception as error:
        pytest.skip(f"Numba itself does not work here: {error!r}")
    f = wb.Function(launch, args, knobs={"block": [64, 2048, 256]}, outputs="y", expect=2 * X.ravel())
    frame = sweep(f).frame
    assert statuses(frame, "block") == {64: "ok", 2048: "crashed", 256: "ok"}, list(frame.message)
    np.testing.assert_array_equal(host(wb.plan(f)(x=args["x"])["y"]), 2 * X.ravel())


def test_a_triton_kernel_behind_its_own_launcher(torch):
    from workloads.triton_kernels.examples import double

    def launch(x, BLOCK):
        y = torch.empty_like(x)
        double[(1024 // BLOCK,)](x, y, x.numel(), BLOCK)
        return y

    f = wb.Function(launch, {"x": array("torch.cuda", X)}, knobs={"BLOCK": [64, 48, 2048]}, expect=2 * X)
    frame = sweep(f).frame
    assert statuses(frame, "BLOCK") == {64: "ok", 48: "crashed", 2048: "wrong"}, list(frame.message)
    assert "power of 2" in by_knob(frame, "BLOCK")[48].message
