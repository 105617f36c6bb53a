"""A call like an earlier one skips its checks. Nothing that a first call does may be lost by that."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plan_helpers import Torch, chain_graph, matmul_graph, scale_kernel

import workbench as wb
from workbench.plans import plan as plan_module

torch = pytest.importorskip("torch")

SIZE = 32
SHIFTS = st.sampled_from([0, 0, 0, 0, -4, 1, 4])


@pytest.fixture
def plan(engine):
    Torch(engine)
    return wb.plan(chain_graph(2, SIZE), engine=engine, history=False)


@pytest.fixture
def checked(monkeypatch):
    """Grows with each call that gets the full checks."""
    calls, binding = [], plan_module.Binding
    monkeypatch.setattr(plan_module, "Binding", lambda *a, **k: calls.append(1) or binding(*a, **k))
    return calls


def matrices(count, engine, shape=(SIZE, SIZE)):
    random = torch.Generator().manual_seed(0)
    return [torch.randint(-2, 3, shape, generator=random).float().to(engine) for _ in range(count)]


def test_only_the_first_call_is_checked_whatever_the_addresses(plan, engine, checked):
    *xs, w = matrices(4, engine)
    results = [plan(x=x, w=w)["y"] for x in xs * 2]
    assert len(checked) == 1
    for x, y in zip(xs * 2, results, strict=True):
        assert torch.equal(y, x @ w @ w)
    assert torch.equal(plan(w=xs[0], x=w)["y"], w @ xs[0] @ xs[0])


def test_a_tensor_that_is_changed_in_place_is_seen_anew(plan, engine):
    x, w, y = matrices(3, engine)
    for _ in range(2):
        assert plan(x=x, w=w, y=y)["y"] is y
    x.data = w + 1
    assert torch.equal(plan(x=x, w=w, y=y)["y"], x @ w @ w)
    x.t_()
    if engine == "cpu":
        for _ in range(2):
            assert torch.equal(plan(x=x, w=w, y=y)["y"], x @ w @ w)
    else:
        with pytest.raises(wb.Error, match="strides"):
            plan(x=x, w=w, y=y)


def test_refusals_survive(plan, engine):
    x, w, y = matrices(3, engine)
    for _ in range(2):
        plan(x=x, w=w, y=y)
    wrong = [
        ({"x": x.view(torch.int32)}, "dtype"),
        ({"x": x[:8]}, "shape"),
        ({"x": x._neg_view()}, "dense"),
        ({"x": x.to_sparse()}, "dense"),
        ({"x": x.to("meta")}, "dense"),
        ({"y": x}, "shares memory"),
        ({"fp16_alt": 0.0}, "True or False"),
        ({"stream": "mine"}, "stream"),
        ({"workspace": y[0]}, "the plan needs"),
        ({"z": x}, "Unknown tensor"),
    ]
    for change, words in wrong * 2:
        with pytest.raises(wb.Error, match=words):
            plan(**{"x": x, "w": w, "y": y} | change)


def test_any_placing_in_one_buffer_gets_a_first_calls_verdict(plan, engine):
    (memory,) = matrices(1, engine, (5 * SIZE * SIZE + plan.workspace_size // 4,))
    starts = st.builds(lambda slot, shift: max(0, SIZE * SIZE * slot + shift), st.integers(0, 3), SHIFTS)

    def outcome(plan, starts):
        memory.copy_(original)
        x, w, y = (memory[at : at + SIZE * SIZE].view(SIZE, SIZE) for at in starts[:3])
        workspace = memory[starts[3] :][: plan.workspace_size // 4]
        try:
            plan(x=x, w=w, y=y, workspace=workspace)
        except wb.Error as error:
            return str(error)
        return y.tolist()

    @settings(max_examples=60, derandomize=True, deadline=None)
    @given(st.tuples(starts, starts, starts, starts | st.just(4 * SIZE * SIZE)))
    def check(starts):
        first._known_calls.clear()
        assert outcome(plan, starts) == outcome(first, starts)

    original, first = memory.clone(), wb.plan(chain_graph(2, SIZE), engine=engine, history=False)
    assert isinstance(outcome(plan, range(0, 4 * SIZE * SIZE, SIZE * SIZE)), list)
    check()


def test_every_call_bumps_versions_and_warns_of_gradients(plan, engine):
    x, w, y = matrices(3, engine)
    workspace = torch.empty(plan.workspace_size, dtype=torch.uint8, device=engine)
    for count in (1, 2, 3):
        before = x._version, y._version, workspace._version
        plan(x=x, w=w, y=y, workspace=workspace)
        assert (x._version, y._version - 1, workspace._version - 1) == before, count
    w.requires_grad_()
    for _ in range(2):
        with torch.no_grad():
            plan(x=x, w=w)
        with pytest.warns(UserWarning, match="no gradient flows through 'w'") as caught:
            plan(x=x, w=w)
        assert [each.filename for each in caught] == [__file__]


def test_a_known_call_can_block_at_once(plan, engine):
    plan.busy_wait_us, (x, w) = 0, matrices(2, engine)
    assert all(torch.equal(plan(x=x, w=w)["y"], x @ w @ w) for _ in range(2))


def test_no_tensor_is_kept_alive(plan, engine):
    tensors = dict(zip("xw", matrices(2, engine), strict=True))
    references = [weakref.ref(each) for each in (*tensors.values(), plan(tensors)["y"], plan(tensors)["y"])]
    del tensors
    gc.collect()
    assert [each() for each in references] == [None] * 4


def test_threads_take_turns_with_the_workspace(plan, engine):
    *xs, w = matrices(5, engine)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: plan(x=x, w=w)["y"], xs * 25))
    assert all(torch.equal(y, x @ w @ w) for x, y in zip(xs * 25, results, strict=True))


def test_the_mode_is_each_calls_own(engine):
    Torch(engine)
    plan = wb.plan(matmul_graph("f16", 16, 128, 16), engine=engine, history=False)
    x, w = torch.full((16, 128), 1 + 2**-9).half().to(engine), torch.ones(128, 16).half().to(engine)
    found = [plan(x=x, w=w, fp16_alt=mode)["y"][0, 0].item() for mode in (False, True) * 2]
    assert found == [128.25, 128] * 2


def test_values_on_the_host_are_checked_each_time_and_other_weights_are_packed(engine):
    Torch(engine)
    g = wb.Graph()
    x, w = g.tensor("x", (2, 512), "f16"), g.tensor("w", (512, 64), "s4", layout="ba", constant=True)
    g.output("y", g.matmul(x, w, scales=g.tensor("s", (4, 64), "f16")))
    plan = wb.plan(g, engine=engine, history=False)
    ones = {"x": torch.ones(2, 512).half().to(engine), "s": torch.ones(4, 64).half().to(engine)}
    for value in (1, 2, 3):  # a new tensor, which may be where the last one was
        weights = torch.full((64, 512), value, dtype=torch.int8, device=engine).T
        assert [plan(ones, w=weights)["y"][0, 0].item() for _ in range(2)] == [512 * value] * 2
    if engine == "cpu":
        with pytest.raises(wb.Error, match="4-bit values"):
            plan(ones, w=weights.fill_(9))


def test_a_kernels_scalars_are_each_calls_own(engine):
    Torch(engine)
    plan = wb.plan(scale_kernel(engine), knobs={"BLOCK": 128}, history=False)
    x, y = matrices(2, engine, (1000,))
    for a in (2.0, 2.0, 5.0, 7.0, 2.0):
        assert torch.equal(plan(x=x, y=y, a=a)["y"], a * x)


@pytest.mark.gpu
@pytest.mark.parametrize("is_named", [False, True])
def test_a_known_call_follows_the_work_on_the_current_stream(is_named):
    Torch("cuda")
    plan, (x, w) = wb.plan(chain_graph(2, SIZE), engine="cuda", history=False), matrices(2, "cuda")
    other = torch.cuda.Stream()
    for stream in [torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()] * 2:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(20_000_000)
            x += 1
            y = plan(x=x, w=w, stream=other if is_named else None)["y"]
            assert other.query() if is_named else stream.query()
            assert torch.equal(y, x @ w @ w)
