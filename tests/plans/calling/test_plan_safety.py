"""A plan writes only where it may, and tells PyTorch when it has."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided
from plan_helpers import Torch, assert_same, inputs_of, matmul_graph, product

import workbench as wb
from workbench.tensors.specs import overlaps_itself


def two_outputs():
    g = wb.Graph("two")
    x = g.tensor("x", (4,))
    g.output("u", x + 1)
    g.output("v", x + 2)
    return g


def scribbling(engine):
    """Its result is y, and it also writes z, which `expect` leaves out."""
    source = "void k(float *y, float *z, float *w) { y[0] = w[0]; z[0] = 7; }"
    launch = {"block": 1, "grid": 1} if engine == "cuda" else {}
    args = {"y": np.zeros(4, "f4"), "z": np.zeros(4, "f4"), "w": np.ones(4, "f4")}
    expect = {"y": [1.0, 0, 0, 0]}
    return wb.Kernel("__global__ " * bool(launch) + source, "k", args=args, expect=expect, **launch)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("second", [slice(0, 8, 2), slice(6, None, -2), slice(2, 6)])
def test_outputs_may_not_share_memory_even_when_both_are_copied(engine, second):
    plan, shared = wb.plan(two_outputs(), engine=engine), np.zeros(8, "f4")
    with pytest.raises(wb.Error, match="'u' shares memory with 'v'"):
        plan(x=np.zeros(4, "f4"), u=shared[::2], v=shared[second])
    assert not shared.any()


def test_interleaved_outputs_share_nothing(engine):
    shared = np.zeros(8, "f4")
    wb.plan(two_outputs(), engine=engine)(x=np.zeros(4, "f4"), u=shared[::2], v=shared[1::2])
    assert shared.tolist() == [1, 2] * 4


def test_an_output_may_not_overlap_itself(engine):
    repeated = as_strided(np.zeros(1, "f4"), (4,), (0,))
    with pytest.raises(wb.Error, match="elements of this array share memory"):
        wb.plan(two_outputs(), engine=engine)(x=np.zeros(4, "f4"), u=repeated)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(-9, 9)), max_size=3))
def test_no_self_overlap_is_missed(axes):
    shape, strides = [size for size, _ in axes], [stride for _, stride in axes]
    offsets = [int(np.dot(index, strides)) for index in np.ndindex(*shape)]
    view = as_strided(np.zeros(200, "u1")[100:], shape, strides)
    assert overlaps_itself(view.shape, view.strides, view.itemsize) or len(set(offsets)) == len(offsets)


def test_a_workspace_may_not_hold_an_input_that_is_copied():
    g = wb.Graph()
    x = g.tensor("x", (4, 4))
    g.output("y", x @ x @ x)
    plan = wb.plan(g, engine="cpu")
    memory = np.ones(plan.workspace_size + 32, "f4")
    with pytest.raises(wb.Error, match="'workspace' shares memory with 'x'"):
        plan(x=memory[:32:2].reshape(4, 4), workspace=memory)


def test_read_only_memory_is_left_alone(engine):
    plan, frozen = wb.plan(scribbling(engine)), bytes(bytearray(16))
    assert plan(z=np.frombuffer(frozen, "f4"))["y"][0] == 1
    assert not any(frozen)
    with pytest.raises(wb.Error, match="'y' is written by the plan, and this array is read-only"):
        plan(y=np.frombuffer(frozen, "f4"))


def test_a_bound_call_cannot_copy_so_it_refuses_read_only_memory():
    arrays = {"y": np.zeros(4, "f4"), "z": np.frombuffer(bytes(16), "f4"), "w": np.ones(4, "f4")}
    with pytest.raises(wb.Error, match="'z' cannot be used in place: it is read-only"):
        wb.plan(scribbling("cpu")).bind(arrays)


def test_one_array_for_two_pointers_that_are_not_const(native, engine):
    plan, both = wb.plan(scribbling(engine)), native.put(np.full(4, 3, "f4"))
    y = native.put(np.zeros(4, "f4"))
    plan(y=y, z=both, w=both)
    assert native.get(y)[0] == 3 and (native.get(both) == 3).all()
    with pytest.raises(wb.Error, match="shares memory"):
        plan.bind(y=y, z=both, w=both)
    with pytest.raises(wb.Error, match="'y' shares memory with 'w'"):
        plan(y=both, w=both)


@pytest.mark.parametrize("layout", ["ab", "ba"])
def test_any_array_that_offers_dlpack(engine, layout):
    graph = matmul_graph("f16", w_layout=layout)
    plan, host = wb.plan(graph, engine=engine), inputs_of(graph)
    assert_same(plan({name: OnlyDLPack(array) for name, array in host.items()})["y"], product(**host))
    with pytest.raises(wb.Error, match="must have the dtype f16, and has f32"):
        plan(host | {"x": OnlyDLPack(host["x"].astype("f4"))})


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="NumPy exports no read-only flag")
def test_dlpack_says_what_may_be_written():
    plan, x, u = wb.plan(two_outputs(), engine="cpu"), np.zeros(4, "f4"), np.zeros(8, "f4")
    plan(x=x, u=OnlyDLPack(u[::2]))
    assert u.tolist() == [1, 0] * 4
    u.flags.writeable = False
    with pytest.raises(wb.Error, match="read-only"):
        plan(x=x, u=OnlyDLPack(u[:4]))


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_pytorchs_dlpack_is_read_as_its_tensor(engine, dtype):
    library, graph = Torch(engine), matmul_graph(dtype, w_layout="ba")
    host = inputs_of(graph)
    arrays = {name: OnlyDLPack(library.put(array)) for name, array in host.items()}
    assert_same(wb.plan(graph, engine=engine)(arrays)["y"], product(**host))


@pytest.mark.parametrize("is_bound", [False, True])
def test_a_write_fails_the_backward_pass_that_saved_the_old_values(engine, is_bound):
    torch, plan = Torch(engine).module, wb.plan(two_outputs(), engine=engine)
    x, saved, v = torch.zeros(3, 4, device=engine).clone().unbind()
    arrays = {"x": x.clone(), "u": saved.clone(), "v": v.clone()}
    call = plan.bind(arrays) if is_bound else lambda: plan(arrays)
    weight = torch.ones(4, device=engine, requires_grad=True)
    of_input, of_output = ((arrays[name] * weight).sum() for name in "xu")
    call()
    of_input.backward()
    with pytest.raises(RuntimeError, match="inplace"):
        of_output.backward()


def test_an_input_that_requires_a_gradient_gets_a_warning(engine):
    torch, plan = Torch(engine).module, wb.plan(two_outputs(), engine=engine)
    x = torch.ones(4, device=engine, requires_grad=True)
    with pytest.warns(UserWarning, match="no gradient flows through 'x'") as caught:
        plan(x=x)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                assert plan(x=x, u=torch.zeros(4, device=engine))["u"].tolist() == [2] * 4
