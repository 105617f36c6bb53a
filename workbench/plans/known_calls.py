"""Remembers what earlier calls on PyTorch tensors have proved, so that a like call skips those checks.

It only ever accepts. Whatever it has not seen goes to `Binding`, which copies or refuses. It keeps numbers,
and never a tensor.
"""

import sys
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

from workbench.engines.base import Launch
from workbench.plans.arrays import current_stream_of
from workbench.plans.binding import Binding
from workbench.workloads.ports import Port

Addresses = tuple[int, ...]

_MOST_REMEMBERED = 256


def signature_of(arguments: Mapping[str, Any], workspace: Any) -> tuple[Hashable, Addresses]:
    """All that the checks read of a call but its addresses, and those. None unless all are plain tensors."""
    torch = sys.modules.get("torch")
    if torch is None or not arguments:
        return None, ()
    plain = torch.Tensor, torch.nn.Parameter
    signature: list[Any] = [*arguments]
    addresses = []
    try:
        for t in arguments.values() if workspace is None else (*arguments.values(), workspace):
            if type(t) not in plain or t.is_neg():
                return None, ()
            addresses.append(t.data_ptr())
            signature += t.shape, t.stride(), t.dtype, t.device, t.requires_grad
    except RuntimeError:  # a sparse or nested tensor has no address or strides
        return None, ()
    return tuple(signature), tuple(addresses)


def remember(known: dict[Any, Any], key: Hashable, value: Any) -> None:
    """Emptying a dict is atomic, so threads need no lock."""
    if len(known) >= _MOST_REMEMBERED:
        known.clear()
    known[key] = value


class KnownCall:
    """The calls of one signature, of which one has used every tensor in place."""

    def __init__(
        self,
        ports: Mapping[str, Port],
        arguments: Mapping[str, Any],
        results: Mapping[str, Any],
        scratch: int,
    ) -> None:
        """`scratch` is the bytes that are written of a caller's workspace, whose address comes last."""
        empty, given = sys.modules["torch"].empty_strided, [ports[name] for name in arguments]
        self._makers: dict[str, Callable[[], Any]] = {
            name: partial(empty, t.shape, t.stride(), dtype=t.dtype, device=t.device)
            for name, t in results.items()
            if name not in arguments
        }
        self._given_names, self._result_names = list(arguments), list(results)
        self._increment_version = sys.modules["torch"].autograd.graph.increment_version
        self._extents = [(p.nbytes, p.device_alignment, p.is_written or p.may_write) for p in given]
        self._extents.append((scratch, 16, True))
        self._accepted: dict[Addresses, None] = {}
        self._written = [port.name for port in given if port.is_written or port.may_write]
        self.requires_grad = any(tensor.requires_grad for tensor in arguments.values())
        self.current_stream = next(filter(None, map(current_stream_of, arguments.values())), lambda: None)
        self.launches: dict[Hashable, Launch] = {}

    @staticmethod
    def can_follow(binding: Binding, ports: Mapping[str, Port], arguments: Mapping[str, Any]) -> bool:
        """Not if the call copied a tensor, read one's values, or made anything but an empty tensor.

        Nor if one is complex, since a signature saves the time of asking whether it is conjugated.
        """
        tensor = sys.modules["torch"].Tensor
        return not binding.has_copies and all(
            not (port.limits and arguments[name].is_cpu) and not arguments[name].is_complex()
            if name in arguments
            else port.default is None and type(binding.results.get(name)) is tensor
            for name, port in ports.items()
        )

    def accept(self, addresses: Addresses) -> None:
        remember(self._accepted, addresses, None)

    def accepts(self, addresses: Addresses) -> bool:
        if addresses in self._accepted:
            return True
        spans = [
            (start, start + nbytes, alignment, is_written)
            for start, (nbytes, alignment, is_written) in zip(addresses, self._extents, strict=False)
            if nbytes
        ]
        end_of_any = end_of_written = 1  # which also rules out a null address
        for start, end, alignment, is_written in sorted(spans):
            if start % alignment or start < (end_of_any if is_written else end_of_written):
                return False
            end_of_any, end_of_written = max(end_of_any, end), end if is_written else end_of_written
        self.accept(addresses)
        return True

    def bump_versions(self, arguments: Mapping[str, Any], workspace: Any) -> None:
        for name in self._written:
            if not arguments[name].is_inference():
                self._increment_version(arguments[name])
        if workspace is not None and not workspace.is_inference():
            self._increment_version(workspace)

    def results(self, arguments: Mapping[str, Any]) -> tuple[dict[str, Any], Addresses]:
        """With the addresses of those that are new."""
        results, made = {}, []
        for name in self._result_names:
            if make := self._makers.get(name):
                results[name] = tensor = make()
                made.append(tensor.data_ptr())
            else:
                results[name] = arguments[name]
        return results, tuple(made)

    def pointers(self, given: Addresses, made: Addresses) -> dict[str, int]:
        return dict(zip(self._given_names, given, strict=False)) | dict(zip(self._makers, made, strict=True))
