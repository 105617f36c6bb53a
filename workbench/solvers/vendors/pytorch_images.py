"""Convolutions, pools and batchnorms as PyTorch calls them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from workbench.graph.problem import CONVOLUTIONS, POOLS, Problem, Step
from workbench.graph.windows import Windows


def image_operation(torch: Any, problem: Problem, inputs: Sequence[Any], out: Any) -> Callable[..., Any]:
    """A function of the core's operands."""
    if problem.operation == "batchnorm_backward":
        return _batchnorm_backward(torch, inputs[0])
    if problem.operation == "batchnorm":
        # PyTorch updates running statistics in place, and the inputs must not change.
        running = [each.flatten().float().clone() for each in inputs[3 : len(problem.operands)]] or [
            None,
            None,
        ]
        eps, momentum = problem.attributes
        return lambda x, scale, bias, *_: torch.batch_norm(
            x, *_per_channel(scale, bias), *running, True, momentum, eps, True
        )
    if problem.operation in CONVOLUTIONS:
        return partial(_convolution, torch, problem, out)
    return partial(_pool, torch, problem) if problem.operation in POOLS else lambda: None


def normalise(torch: Any, step: Step, x: Any, mean: Any, spread: Any, scale: Any, bias: Any) -> Any:
    if step.op == "batchnorm_inference_inv":
        return torch.batch_norm_elemt(x, *_per_channel(scale, bias, mean, spread), 0.0)
    return torch.batch_norm(x, *_per_channel(scale, bias, mean, spread), False, 0.0, *step.attributes, True)


def _per_channel(*tensors: Any) -> list[Any]:
    return [tensor.flatten().float() for tensor in tensors]


def _batchnorm_backward(torch: Any, x: Any) -> Callable[..., Any]:
    """What autograd runs, which needs to know the library that ran the forward pass."""
    ones = torch.ones(x.shape[1], device=x.device)
    *_, reserve, library = torch._batch_norm_impl_index(x, ones, ones, None, None, True, 0.1, 1e-5, True)

    def backward(grad: Any, x: Any, *parameters: Any) -> Any:
        scale, mean, inverse = _per_channel(*parameters)
        return torch.ops.aten._batch_norm_impl_index_backward(
            library, x, grad.to(x.dtype), scale, None, None, mean, inverse, True, 1e-5, [True] * 3, reserve
        )[0]

    return backward


def _padded(torch: Any, image: Any, windows: Windows, value: float = 0.0) -> Any:
    ends = [end for window in reversed(windows) for end in (window.before, window.after)]
    return torch.nn.functional.pad(image, ends, value=value)


def _convolution(torch: Any, problem: Problem, out: Any, first: Any, second: Any, bias: Any = None) -> Any:
    windows, groups, _ = problem.attributes
    if first.dtype != second.dtype:
        first, second = first.float(), second.float()
    # A gradient's call takes the tensor that it is for, to learn its shape and layout.
    like = out if out.dtype == first.dtype else torch.empty_like(out, dtype=first.dtype)
    roles = {
        "conv": (first, second, None),
        "conv_dgrad": (like, second, first),
        "conv_wgrad": (first, like, second),
    }
    x, w, dy = roles[problem.operation]
    is_even = all(window.before == window.after for window in windows)
    x = x if is_even else _padded(torch, x, windows)
    sliding = (
        [window.stride for window in windows],
        [window.before * is_even for window in windows],
        [window.dilation for window in windows],
        *(False, [0] * len(windows), groups),
    )
    if dy is None:
        return torch.convolution(x, w, bias, *sliding)
    is_for_data = problem.operation == "conv_dgrad"
    dx, dw, _ = torch.ops.aten.convolution_backward(
        dy, x, w, None, *sliding, [is_for_data, not is_for_data, False]
    )
    if not is_for_data or is_even:
        return dx if is_for_data else dw
    return torch.nn.functional.pad(
        dx, [-end for each in reversed(windows) for end in (each.before, each.after)]
    )


def _pool(torch: Any, problem: Problem, x: Any) -> Any:
    windows, _, skips_padding = problem.attributes
    pool = getattr(torch.nn.functional, f"{problem.operation}{len(windows)}d")
    sliding = ([window.taps for window in windows], [window.stride for window in windows])
    is_maximum = problem.operation == "max_pool"
    if all(window.before == window.after <= window.taps // 2 for window in windows):
        counting = {} if is_maximum else {"count_include_pad": not skips_padding}
        return pool(x, *sliding, [window.before for window in windows], **counting)
    pooled = pool(_padded(torch, x, windows, -torch.inf if is_maximum else 0.0), *sliding)
    return (
        pooled / pool(_padded(torch, torch.ones_like(x[:1, :1]), windows), *sliding)
        if skips_padding
        else pooled
    )
