"""The GPU's baselines: cuBLAS, cuDNN and PyTorch's own kernels, from the libraries that PyTorch brings."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from workbench.core.errors import Unsupported
from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.ops.rotary import table_shape
from workbench.solvers.base import InvokeParams
from workbench.solvers.baselines import pytorch_images as images
from workbench.solvers.baselines import rows
from workbench.solvers.baselines.attention import SdpaCalls
from workbench.solvers.baselines.call import Baseline, LibraryCall
from workbench.solvers.baselines.epilogues import has_quantised_weights
from workbench.solvers.baselines.labels import SCALED_MM, SDPA, STEP_BY_STEP
from workbench.solvers.baselines.pytorch_eager import EAGER_STEPS, Eager
from workbench.solvers.baselines.pytorch_matmul import MatmulCalls, gated_calls
from workbench.solvers.baselines.scaled_mm import row_wise_epilogues
from workbench.tensors.dtypes import HALVES


class PytorchBaseline(Baseline):
    def __init__(self, tiers: Callable[[Eager], Iterable[list[LibraryCall]]]) -> None:
        self._tiers = tiers

    def id(self, problem: Problem, has_single_call: bool) -> str:
        return "pytorch"

    def tiers(self, problem: Problem, device: Device, params: InvokeParams) -> Iterable[list[LibraryCall]]:
        torch = _import_torch()
        torch.cuda.set_device(device.index)
        torch.cuda.set_stream(torch.cuda.ExternalStream(params.stream.handle))
        torch.cuda.empty_cache()  # the last problem's calls may have left gigabytes there
        # cuDNN times every plan that it has, not only the first ten, and f32 stays f32.
        cudnn = torch.backends.cudnn
        cudnn.benchmark, cudnn.benchmark_limit, cudnn.allow_tf32 = True, 0, False
        return self._tiers(Eager(torch, problem, params))


class _Cublas(PytorchBaseline):
    def id(self, problem: Problem, has_single_call: bool) -> str:
        if has_quantised_weights(problem):
            return "cublas_16bit" if problem.inputs[0].dtype in HALVES else "cublas_dequantised"
        return "cublas" if has_single_call else "cublas_eager"

    def added_calls(self, problem: Problem) -> tuple[str, ...]:
        return (SCALED_MM,) if row_wise_epilogues(problem) else ()


class _Cudnn(PytorchBaseline):
    def id(self, problem: Problem, has_single_call: bool) -> str:
        return "cudnn" if has_single_call else "cudnn_eager"


class _Sdpa(PytorchBaseline):
    def id(self, problem: Problem, has_single_call: bool) -> str:
        return SDPA


def _step_by_step(eager: Eager, anchor: Callable[..., Any] | None = None) -> list[list[LibraryCall]]:
    call = eager.step_by_step(anchor)
    uses_cudnn = any(EAGER_STEPS[step.op].uses_cudnn for _, step in eager.problem.fused_steps)
    return [[call, images.without_cudnn(eager.torch, call)] if uses_cudnn else [call]]


def _sum(eager: Eager) -> list[list[LibraryCall]]:
    axes, out = eager.problem.attributes.axes, eager.out
    return _step_by_step(eager, lambda x: x.sum(axes, dtype=out.dtype).reshape(out.shape) if axes else x)


def _rotary(eager: Eager) -> list[list[LibraryCall]]:
    """PyTorch has no call for it, so these are the steps that models take."""
    torch, (interleaved, turned) = eager.torch, eager.problem.attributes
    x, *tables = eager.inputs[:3]
    cos, sin = (table.reshape(table_shape(x.shape, table.shape)) for table in tables)
    # With this shape, the two of a pair lie along `axis`.
    pairs, axis = ((-1, 2), -1) if interleaved else ((2, -1), -2)
    cos, sin = (t.unflatten(-1, pairs).unbind(axis) if t.shape[-1] == turned else (t, t) for t in (cos, sin))

    def rotate() -> Any:
        a, b = x[..., :turned].unflatten(-1, pairs).unbind(axis)
        result = torch.stack([a * cos[0] - b * sin[0], b * cos[1] + a * sin[1]], axis).flatten(-2)
        return result if turned == x.shape[-1] else torch.cat([result, x[..., turned:]], -1)

    return [[eager.call(STEP_BY_STEP, rotate, is_single=False)]]


PYTORCH_BASELINES: dict[str, Baseline] = {
    "matmul": _Cublas(lambda eager: MatmulCalls(eager).tiers()),
    "attention": _Sdpa(lambda eager: SdpaCalls(eager.torch, eager.problem, eager.inputs, eager.out).tiers()),
    "gated_matmul": _Cublas(gated_calls),
    "conv": _Cudnn(images.forward_calls),
    "conv_dgrad": _Cudnn(partial(images.gradient_calls, images.data_gradient)),
    "conv_wgrad": _Cudnn(partial(images.gradient_calls, images.filter_gradient)),
    "max_pool": PytorchBaseline(partial(images.pool_calls, images.max_pool)),
    "avg_pool": PytorchBaseline(partial(images.pool_calls, images.avg_pool)),
    "batchnorm": PytorchBaseline(partial(images.batchnorm_calls, images.batchnorm)),
    "batchnorm_backward": PytorchBaseline(partial(images.batchnorm_calls, images.batchnorm_backward)),
    "sum": PytorchBaseline(_sum),
    "rotary": PytorchBaseline(_rotary),
    "mean": PytorchBaseline(rows.mean_calls),
    "amax": PytorchBaseline(rows.amax_calls),
    "softmax": PytorchBaseline(rows.softmax_calls),
    "rms_norm": PytorchBaseline(partial(rows.norm_calls, "rms_norm", ("mul",))),
    "layer_norm": PytorchBaseline(partial(rows.norm_calls, "layer_norm", ("mul", "add"))),
    "pointwise": PytorchBaseline(_step_by_step),
}


def _import_torch() -> Any:
    try:
        import torch
    except ImportError:
        raise Unsupported("The GPU baselines run through PyTorch, which is not installed.") from None
    if not torch.cuda.is_available():
        raise Unsupported(f"The GPU baselines run through PyTorch, and {torch.__version__} sees no GPU.")
    return torch
