"""A plan as a .cu file and its header, which need only the CUDA toolkit."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from workbench.core.errors import Unsupported
from workbench.core.folders import kernel_text
from workbench.engines.cuda.nvcc import PRAGMA_MACROS
from workbench.engines.cuda.tensor_map import Im2colMap, TensorMap
from workbench.plans.choosing import Decision
from workbench.plans.export import comment, warn_if_unchecked
from workbench.plans.shipping.inlining import in_namespace, library_includes
from workbench.plans.shipping.recording import Address, EncodedMap, Loader, RecordedLaunch, record
from workbench.space.knobs import format_config
from workbench.tensors.dtypes import spell_dtype
from workbench.workloads.base import Program
from workbench.workloads.ports import Port

_ONLY_FOR_HOPPER = """\
// -arch=sm_90a also makes PTX for plain sm_90, which has no wgmma. With sm_90 alone, linking fails.
#if !defined(__CUDA_ARCH__) || defined(__CUDA_ARCH_FEAT_SM90_ALL)"""


class CudaSource:
    """`stem` names the two files, and begins every name that they export."""

    def __init__(self, stem: str, program: Program, decisions: Sequence[Decision], load: Loader) -> None:
        _refuse_others(program, decisions)
        warn_if_unchecked(decisions)
        self._stem, self._name = stem, _identifier(stem if re.match("[A-Za-z]", stem) else f"plan_{stem}")
        self._decisions, self._device = decisions, decisions[0].search_space.device
        self._ports, self._recording = list(program.ports().values()), record(program, decisions, load)
        self._workspace_bytes = program.intermediate_bytes + max(d.solution.workspace_size for d in decisions)
        self._workspace, self._prepacked = len(self._ports), len(self._ports) + 1
        self._buffers = [*_parameter_names(self._ports), "workspace", "prepacked"]
        self._all_launches = [*self._recording.prepack, *self._recording.launches]
        self._sources = {launch.source.key: launch.source for launch in self._all_launches}

    def header(self) -> str:
        macro, arch = self._name.upper(), self._device.arch
        lines = [
            f"A plan for the {self._device.name} ({arch}). Build it with:",
            "",
            f"  {self._command()}",
            "",
        ]
        for decision in self._decisions:
            solver = decision.search_space.solver.id
            lines += [
                decision.search_space.problem.key,
                f"  {solver}: {format_config(decision.config, solver)}",
            ]
        lines += ["", "Strides are in elements."]
        lines += [
            f"  {name}: {_describe(port)}" for name, port in zip(self._buffers, self._ports, strict=False)
        ]
        lines += [
            f"  workspace: {macro}_WORKSPACE_BYTES of scratch for one call at a time, or null if 0",
            "",
            "Pointers are into the current device, aligned to 16 bytes. What is written overlaps nothing.",
            "A call only enqueues, so a CUDA graph can capture it. A null or misaligned pointer gives",
            "cudaErrorInvalidValue, and nothing is launched.",
        ]
        sizes = {"WORKSPACE": self._workspace_bytes}
        if self._recording.prepack:
            sizes["PREPACKED"] = self._recording.prepacked_bytes
            lines += [
                "",
                f"{self._name}_prepack fills `prepacked`, of {macro}_PREPACKED_BYTES, from the weights.",
                "Call it before the first launch, and again whenever they change.",
            ]
        return "\n".join(
            [
                comment(lines),
                "#pragma once\n\n#include <cuda_runtime_api.h>\n",
                *(f"#define {macro}_{what}_BYTES {size}ull" for what, size in sizes.items()),
                '\n#ifdef __cplusplus\nextern "C" {\n#endif\n',
                *(f"{signature};" for signature, _ in self._functions()),
                "\n#ifdef __cplusplus\n}\n#endif\n",
            ]
        )

    def source(self) -> str:
        words = (word for launch in self._all_launches for each in launch.arguments for word in each)
        helpers = ["host_launch.inc"] + ["host_tensor_map.inc"] * any(
            isinstance(w, EncodedMap) for w in words
        )
        texts = (text for source in self._sources.values() for text in source.files.values())
        needs_hopper = self._device.arch == "sm_90a" and any('"wgmma.' in text for text in texts)
        includes = ["#include <cuda.h>", "#include <cuda_runtime.h>", "#include <string.h>"]
        includes += [line for source in self._sources.values() for line in library_includes(source)]
        return "\n".join(
            [
                comment([f"{self._stem}.h describes this plan. Build it with:", "", f"  {self._command()}"]),
                *dict.fromkeys(includes),
                f"\n#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < {10 * self._device.capability}",
                f'#error "These kernels need {self._target()}"\n#endif\n',
                "// Each size is a constant, which leaves some code unused.",
                "#pragma nv_diag_suppress 39, 177, 179, 186, 550\n",
                *[_ONLY_FOR_HOPPER] * needs_hopper,
                PRAGMA_MACROS,
                *(in_namespace(source, self._namespace(key)) for key, source in self._sources.items()),
                f"namespace {self._name}_host {{",
                *(kernel_text(f"cuda/shipping/{name}") for name in helpers),
                *(self._definition(*function) for function in self._functions()),
                f"}}  // namespace {self._name}_host\n",
                *["#endif\n"] * needs_hopper,
            ]
        )

    def _target(self) -> str:
        return f"-gencode arch={self._device.arch.replace('sm_', 'compute_')},code={self._device.arch}"

    def _command(self) -> str:
        flags = dict.fromkeys(" ".join(source.flags) for source in self._sources.values() if source.flags)
        return shlex.join(
            ["nvcc", "-std=c++17", *" ".join([self._target(), *flags]).split(), "-c", f"{self._stem}.cu"]
        )

    def _namespace(self, key: str) -> str:
        return f"{self._name}_kernel_{list(self._sources).index(key)}"

    def _functions(self) -> Iterator[tuple[str, list[RecordedLaunch]]]:
        launches, prepack, _ = self._recording
        written = {index for index, port in enumerate(self._ports) if port.is_written}
        if prepack:
            yield (
                self._signature("prepack", sorted(_used(prepack)), {self._prepacked, self._workspace}),
                prepack,
            )
        taken = [*range(len(self._ports)), *[self._prepacked] * bool(prepack), self._workspace]
        yield self._signature("launch", taken, {*written, self._workspace}), launches

    def _signature(self, verb: str, buffers: Iterable[int], written: set[int]) -> str:
        parameters = [
            f"{'' if index in written else 'const '}void* {self._buffers[index]}" for index in buffers
        ]
        return f"cudaError_t {self._name}_{verb}({', '.join(parameters)}, cudaStream_t stream)"

    def _definition(self, signature: str, launches: list[RecordedLaunch]) -> str:
        sizes = [
            *(port.nbytes for port in self._ports),
            self._workspace_bytes,
            self._recording.prepacked_bytes,
        ]
        lines = [
            f"if (!is_usable({self._buffers[index]})) return cudaErrorInvalidValue;"
            for index in sorted(_used(launches))
            if sizes[index]
        ]
        for launch in launches:
            lines += ["{", *(f"  {line}" for line in self._launch(launch)), "}"]
        body = "".join(f"  {line}\n" for line in [*lines, "return cudaSuccess;"])
        return f'extern "C" {signature} {{\n{body}}}\n'

    def _launch(self, launch: RecordedLaunch) -> Iterator[str]:
        key = launch.source.key
        most_shared = max(each.shared for each in self._all_launches if each.source.key == key)
        yield f"const void* kernel = {self._namespace(key)}::entry_point();"
        yield f"RETURN_IF_FAILED(allow_shared(kernel, {most_shared}));"
        for number, words in enumerate(launch.arguments):
            values = [self._address(w) if isinstance(w, Address) else _literal(w) for w in words]
            while values and values[-1] == "0":
                values.pop()
            yield f"Word argument{number}[{max(len(words), 1)}] = {_braced(values)};"
            for position, word in enumerate(words):
                if isinstance(word, EncodedMap):
                    where = f"argument{number} + {position}, {self._address(word.address)}"
                    yield f"RETURN_IF_FAILED(encode({where}, {_map_layout(word.layout)}));"
        names = [f"argument{number}" for number in range(len(launch.arguments))]
        yield f"void* arguments[] = {_braced(names or ['nullptr'])};"
        geometry = (
            f"dim3{launch.grid}, dim3{launch.block}, {launch.shared}, {str(launch.is_dependent).lower()}"
        )
        yield f"RETURN_IF_FAILED(launch(kernel, {geometry}, arguments, stream));"

    def _address(self, address: Address) -> str:
        offset = f" {'-' if address.offset < 0 else '+'} {abs(address.offset)}" if address.offset else ""
        return f"address({self._buffers[address.buffer]}){offset}"


def _refuse_others(program: Program, decisions: Sequence[Decision]) -> None:
    if program.graph_json() is None:
        raise Unsupported(
            f"Only a graph's plan exports as .cu, and {program.name} is your own code. "
            "Export its config as .h or .json."
        )
    if not decisions:
        raise Unsupported("This plan launches nothing, so there is nothing to export.")
    if (engine := decisions[0].search_space.device.engine) != "cuda":
        raise Unsupported(
            f"Only a plan for the cuda engine exports as .cu, and this is for the {engine} engine."
        )


def _used(launches: Iterable[RecordedLaunch]) -> set[int]:
    return {buffer for launch in launches for buffer in launch.buffers}


def _identifier(text: str) -> str:
    return re.sub("[^A-Za-z0-9]+", "_", text).strip("_")


def _parameter_names(ports: Sequence[Port]) -> list[str]:
    """The prefix keeps a tensor's name apart from C's keywords and macros."""
    names: list[str] = []
    for port in ports:
        name = _identifier(f"{'out' if port.is_written else 'in'}_{port.name}")
        while name in names:
            name += f"_{len(names)}"
        names.append(name)
    return names


def _describe(port: Port) -> str:
    strides = [stride // port.dtype.itemsize for stride in port.strides]
    limits = f"; {port.limits.what}, from {port.limits.low} to {port.limits.high}" if port.limits else ""
    return (
        f"{spell_dtype(port.dtype)}, shape {list(port.shape)}, strides {strides}, {port.nbytes} bytes{limits}"
    )


def _literal(word: int | EncodedMap) -> str:
    return f"{word:#x}" if isinstance(word, int) and word else "0"


def _braced(values: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, values)) + "}"


def _map_layout(layout: TensorMap) -> str:
    """The `MapLayout` of host_tensor_map.inc."""
    corners = (layout.lower, layout.upper) if isinstance(layout, Im2colMap) else ((), ())
    arrays = (layout.sizes, layout.byte_strides, layout.box, layout.element_steps, *corners)
    kind = (int(isinstance(layout, Im2colMap)), layout.data_type, len(layout.sizes))
    options = (layout.swizzle, layout.l2_promotion, int(layout.pads_with_nan), int(layout.is_small))
    return _braced([*kind, *map(_braced, arrays), *options])
