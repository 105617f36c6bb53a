"""The shipped kernels' files: how they find their headers, and what they assert about their configs."""

from collections import Counter

import pytest
from image_cases import CHANNELS
from solver_cases import MATMULS, made_up_gpu

from workbench.core.errors import CompileError
from workbench.core.folders import shipped
from workbench.engines.compiling import compile_all
from workbench.engines.sources import shipped_source
from workbench.graph.fusion import problems_of
from workbench.solvers.gemm.cuda_mma import CudaMma
from workbench.solvers.gemm.cuda_wgmma import CudaWgmma
from workbench.solvers.reduce.channels import CudaChannels

KERNELS = shipped("kernels")


def test_every_header_has_its_own_name_and_is_included_by_a_kernel():
    headers = Counter(path.name for pattern in ("*.h", "*.cuh") for path in KERNELS.rglob(pattern))
    kernels = [path.relative_to(KERNELS) for pattern in ("*.c", "*.cu") for path in KERNELS.rglob(pattern)]
    included = {name for path in kernels for name in shipped_source(path.as_posix(), "any").headers}
    assert headers == Counter(included)


def test_only_directives_read_the_architecture_since_an_exports_host_pass_has_none():
    lines = [line.strip() for path in KERNELS.rglob("*.cu*") for line in path.read_text().splitlines()]
    assert {line.split()[0] for line in lines if "__CUDA_ARCH__" in line} <= {"#if", "#elif", "#ifdef"}


@pytest.mark.parametrize(
    ("solver", "case", "knobs", "reason"),
    [
        (CudaWgmma(), MATMULS["bias-gelu"], {"block_n": 48, "cluster_k": 2}, "16 columns at a time"),
        (CudaMma(), MATMULS["bias-gelu"], {"block_m": 16, "warp_m": 32}, "must tile the block's"),
        (CudaChannels(), CHANNELS["train"], {"threads": 128, "lanes": 32, "vector": 8}, "thread per channel"),
    ],
    ids=["wgmma", "mma", "channels"],
)
def test_a_kernel_refuses_to_compile_a_config_that_breaks_a_rule(solver, case, knobs, reason):
    pytest.importorskip("cuda.bindings")
    device, (problem,) = made_up_gpu(90), problems_of(case.graph())
    space = solver.space(problem, device)
    config = solver.guess(problem, device, space)[0] | {f"{solver.id}.{k}": v for k, v in knobs.items()}
    assert space.broken_rule(config)
    with pytest.raises(CompileError, match=reason):
        compile_all(solver.solution(problem, device, config).kernels, device)
