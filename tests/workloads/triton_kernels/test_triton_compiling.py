"""Triton kernels through the compile pool and its cache. None of this needs a GPU."""

import json
import re
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from workloads.triton_kernels.examples import (
    affine,
    call_of,
    double_tiles,
    double_with_own_descriptors,
    doubling,
    h100,
    multiplying,
    negated,
    scaling,
    tl,
    triton,
)

import workbench as wb
from workbench.core.errors import CompileError
from workbench.core.machine import MachineError
from workbench.engines.compiling import compile_kernel
from workbench.engines.cuda.cubin import parameter_layout
from workbench.engines.cuda.tensor_map import TensorMap
from workbench.engines.cuda.triton_compiler import triton_target
from workbench.history.store.code import TrialCode
from workbench.solvers.implementation import build_record, sources_object
from workbench.tuning.workers.compile_pool import CompilePool


@pytest.fixture(scope="module")
def build():
    """Compiles a Call as a sweep does."""
    stop, pools = threading.Event(), {}

    def compiled(call, device=None):
        device = device or h100()
        pool = pools.setdefault(device, None) or CompilePool(device, stop)
        pools[device] = pool
        return pool.submit([call.source], 120).result()[0]

    yield compiled
    stop.set()
    for pool in pools.values():
        pool.close()


def assert_parameters_fit(call, binary):
    parameters = call.parameters([4096] * 8, binary.metadata, 0)
    sizes = [
        8 if isinstance(each, int) else len(bytes(each)) if isinstance(each, bytes) else each.nbytes
        for each in parameters
    ]
    assert sizes == [size for _, size in parameter_layout(binary.path.read_bytes(), binary.symbol)]
    assert parameters[-3] != 0 or not isinstance(parameters[-3], int)  # only two are Triton's own


def instructions(ptx):
    return re.sub(r"\s*\.loc.*|\s*//.*", "", ptx.partition("\t.file")[0])


def test_the_code_is_what_tritons_own_launch_compiles(build, monkeypatch, tmp_path):
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: triton_target(h100().arch),
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    given = {"n": 1024, "strides": (1, 3), "scale": 0.5, "flip": True, "SUM": tl.float64, "THEN": negated}
    tensor, config = triton.MockTensor(tl.float32), {"BLOCK": 512, "num_warps": 2}
    theirs = triton.jit(affine.fn).warmup(tensor, None, tensor, **given, **config, grid=(1,))
    call = call_of(scaling(knobs=config, **given))
    binary = build(call)
    assert instructions(binary.path.with_suffix(".ptx").read_text()) == instructions(theirs.asm["ptx"])
    assert "ld.global.v4" in theirs.asm["ptx"]
    assert_parameters_fit(call, binary)


def test_spills_shared_memory_and_clusters_are_known(build):
    binary = build(call_of(multiplying(BM=128, BN=64, BK=32, num_ctas=2, maxnreg=32, num_warps=2)))
    assert binary.spill_bytes > 0 and binary.metadata["shared"] > 0 and binary.metadata["num_warps"] == 2
    # With this in its code, an ordinary launch forms the clusters.
    assert re.search(r"\.reqnctapercluster 2\b", binary.path.with_suffix(".ptx").read_text())


def test_a_kernel_that_makes_descriptors_asks_for_scratch_memory(build):
    x = np.zeros((64, 64), np.float32)
    call = call_of(wb.Kernel(double_with_own_descriptors, args={"x": x, "y": x, "m": 64, "ROWS": 8}, grid=8))
    binary = build(call)
    assert binary.metadata["global_scratch_size"] == 2 * 128
    assert call.parameters([16, 32], binary.metadata, scratch=48) == [16, 32, 64, 48, 0]


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
def test_host_descriptors_fit_the_kernels_parameters(build, arch, monkeypatch):
    from triton.tools.tensor_descriptor import TensorDescriptor

    class Tensor(np.ndarray):
        def data_ptr(self):
            return 0

    def reshape(args):
        args["x"].block_shape = args["y"].block_shape = [args["ROWS"], 64]

    x, y = (
        TensorDescriptor(np.zeros((96, 64), np.float32).view(Tensor), [96, 64], [64, 1], [1, 1]) for _ in "xy"
    )
    kernel = wb.Kernel(double_tiles, args={"x": x, "y": y}, knobs={"ROWS": 32}, grid=3, pre_hook=reshape)
    encoded, device = [], replace(h100(), arch=arch)
    monkeypatch.setattr(TensorMap, "encode", lambda layout, pointer: encoded.append(layout) or bytes(128))
    call = call_of(kernel, device)
    assert_parameters_fit(call, build(call, device))
    assert x.block_shape == [1, 1] and call.source.defines["x"].startswith("tensordesc<fp32[32, 64]")
    assert [(each.sizes, each.strides, each.box[1]) for each in encoded] == [((64, 96), (64,), 32)] * 2 * (
        arch == "sm_90a"
    )


@triton.jit
def square(x, y, n, BLOCK: tl.constexpr, WAY: tl.constexpr):
    at = tl.arange(0, BLOCK)[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    if WAY == "table":
        tl.store(y + at, tl.load(tl.load(x).to(tl.int64).to(tl.pointer_type(tl.float32)) + at))
    elif WAY == "fp8":
        tl.store(y + at, tl.dot(tl.load(x + at).to(tl.float8e4nv), tl.load(x + at).to(tl.float8e4nv)))
    else:
        tl.store(y + at, tl.dot(tl.load(x + at), tl.load(x + at), input_precision=WAY))


def test_coarse_products_and_tables_of_addresses_are_named_as_likely_causes(build):
    kernel = doubling(square, knobs={"BLOCK": 16, "WAY": ["tf32", "tf32x3", "ieee", "table"]})
    tf32, *precise, table = (build(call_of(kernel, WAY=way)) for way in kernel.given_knobs["WAY"])
    assert "TF32" in tf32.likely_cause("wrong") and tf32.likely_cause("crashed") is None
    assert [each.likely_cause("wrong") for each in precise] == [None, None]
    assert "fp8" in build(call_of(doubling(square, knobs={"BLOCK": 64, "WAY": "fp8"}))).likely_cause("wrong")
    assert "pointers from integers" in table.likely_cause("crashed")


@triton.jit
def check_size(BLOCK: tl.constexpr):
    tl.static_assert(BLOCK < 256, "the block is too large")


@triton.constexpr_function
def abort_at(block, fatal):
    import os

    if block == fatal:
        os.write(2, b"an assertion failed in the compiler")
        os.abort()
    return block


@triton.jit
def fragile(x, y, n, BLOCK: tl.constexpr):
    check_size(BLOCK)
    tl.store(y + tl.arange(0, abort_at(BLOCK, 32)), 0)


def test_a_config_that_fails_to_compile_says_why_and_costs_no_other(build):
    kernel = doubling(fragile, knobs={"BLOCK": [32, 48, 256, 64]})
    for block, cause in {
        48: "power of 2",
        256: "the block is too large",
        32: "crashed.*an assertion failed",
    }.items():
        with pytest.raises(CompileError, match=cause):
            build(call_of(kernel, BLOCK=block))
    assert build(call_of(kernel, BLOCK=64)).symbol == "fragile"


def test_a_crash_outside_the_pool_spares_this_process():
    with pytest.raises(CompileError, match=r"crashed.*an assertion failed"):
        doubling(fragile, knobs={"BLOCK": 32}).compile()


def test_any_config_compiles_for_any_gpu():
    compiled = scaling(knobs={"BLOCK": 64, "THEN": [None, negated]}).compile(
        {"BLOCK": 32, "THEN": negated}, "sm_80"
    )
    assert compiled.compiler == f"Triton {triton.__version__}" and "# THEN = negated" in compiled.source
    assert ".target sm_80" in compiled.ptx and compiled.registers > 0 and compiled.spill_bytes == 0


def test_a_machine_with_another_triton_does_not_compile_under_this_ones_name(build):
    call = call_of(doubling())
    with pytest.raises(MachineError, match=r"prepared by Triton 3\.0"):
        build(replace(call, source=replace(call.source, compiler="Triton 3.0")))


def test_a_stored_trial_shows_its_code_and_its_text_is_never_run(monkeypatch, tmp_path):
    source = call_of(doubling()).source
    compile_kernel(source, h100())
    row = {
        "trial_id": "t",
        "source_hash": "",
        "build": build_record([source]),
        "engine": "cuda",
        "arch": h100().arch,
    }
    code = TrialCode.of(row, lambda _: sources_object([source]))
    assert "# BLOCK = 64\n" in code.source and "def times" in code.source and "FACTOR = " in code.source
    assert ".entry double(" in code.ptx and "STG" in code.sass
    assert json.loads(row["build"])[0]["compiler"] == f"Triton {triton.__version__}"
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
    with pytest.raises(wb.Error, match="never run from a history"):
        _ = code.ptx
