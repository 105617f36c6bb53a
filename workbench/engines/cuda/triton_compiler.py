"""Compiles a Triton function to a cubin. It needs no GPU, and only its own process imports Triton."""

import contextlib
import io
import os
import pickle
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from workbench.core.errors import CompileError, Error, LimitError
from workbench.core.machine import OUTSIDE_SIGNALS, MachineError, is_machine_trouble, is_short_of_memory
from workbench.engines.base import Compiled, Compiler
from workbench.engines.compiling import compile_kernel
from workbench.engines.cuda.backend import H100
from workbench.engines.cuda.compiler import disassemble
from workbench.engines.cuda.cubin import COOPERATIVE, parameter_layout
from workbench.engines.sources import KernelSource, compiler_trouble

# What a launch must know of the compiled kernel, by the names that Triton gives them.
_LAUNCH_FACTS = ("num_warps", "num_ctas", "shared", "global_scratch_size", "launch_pdl", "tensordesc_meta")
_MOST_DIAGNOSTIC_BYTES = 1 << 16
_OVER_A_LIMIT = re.compile(r"uses too much|Insufficient registers|Register allocation failed")


@dataclass(frozen=True)
class Specialisation:
    """What Triton's launcher works out from a call's arguments, in the form that its compiler takes."""

    signature: dict[str, Any]
    constants: dict[tuple[int, ...], Any]
    attributes: dict[tuple[int, ...], Any]
    options: dict[str, Any]


def _ptx(source: KernelSource, arch: str) -> str:
    return _built(source, arch).with_suffix(".ptx").read_text()


def _sass(source: KernelSource, arch: str) -> str:
    return disassemble(_built(source, arch).read_bytes())


def _built(source: KernelSource, arch: str) -> Path:
    """Through the cache, which is the only place where a stored trial's code can come from."""
    return compile_kernel(source, replace(H100, arch=arch)).path


class TritonCompiler(Compiler):
    """A source's `payload` is a Portable of its function, and one of its Specialisation."""

    listings: ClassVar = {"PTX": _ptx, "SASS": _sass}

    def compile(self, source: KernelSource, arch: str) -> Compiled:
        """In a new process, because some configs make Triton abort."""
        if source.payload is None:
            raise Error(
                "This trial's kernel is not in this machine's cache. Its source is Python, which is never "
                "run from a history, so compile the wb.Kernel itself: `kernel.compile(config).ptx`."
            )
        path = os.pathsep.join(entry or os.getcwd() for entry in map(str, sys.path))
        with tempfile.TemporaryFile() as stderr:
            child = subprocess.run(
                [sys.executable, "-P", "-m", __name__],
                input=pickle.dumps((source, arch)),
                stdout=subprocess.PIPE,
                stderr=stderr,
                env={**os.environ, "PYTHONPATH": path},
            )
            words = f"It ended with status {child.returncode}. {_diagnostics(stderr.fileno())}"
        if -child.returncode in OUTSIDE_SIGNALS:
            raise compiler_trouble(source, words)
        answer = (
            CompileError(f"The compiler crashed. {words}") if child.returncode else pickle.loads(child.stdout)
        )
        if isinstance(answer, Error):
            raise answer
        return answer

    def compile_in_place(self, source: KernelSource, arch: str) -> Compiled:
        if (own := triton_name()) != source.compiler:  # on a cluster, or after an upgrade in mid-session
            raise MachineError(f"The kernel was prepared by {source.compiler}, and this machine has {own}.")
        import triton
        from triton.compiler import ASTSource
        from triton.experimental.gluon._runtime import GluonASTSource

        warnings.simplefilter("ignore")  # they would be taken for the compiler's diagnostics
        function, wanted = (part.load() for part in source.payload)
        tree = (GluonASTSource if function.is_gluon() else ASTSource)(
            function, wanted.signature, wanted.constants, wanted.attributes
        )
        # Triton's cache is thrown away, so its key need not hash 400 MB of compiler in each process.
        triton.runtime.cache.triton_key = lambda: triton.__version__
        triton.knobs.nvidia.dump_ptxas_log = True
        with tempfile.TemporaryDirectory() as cache, contextlib.redirect_stdout(io.StringIO()) as log:
            triton.knobs.cache.dir = cache
            try:
                kernel = triton.compile(tree, triton_target(arch), wanted.options)
            except Exception as error:  # its passes raise plain RuntimeErrors and AssertionErrors
                raise _refusal(source, error) from None
        facts = {name: getattr(kernel.metadata, name, None) for name in _LAUNCH_FACTS}
        facts["parameters"] = len(parameter_layout(kernel.kernel, kernel.name))
        facts[COOPERATIVE] = bool(kernel.metadata.launch_cooperative_grid)
        facts["likely_causes"] = _likely_causes(kernel.asm)
        return Compiled(kernel.kernel, kernel.name, log.getvalue().strip(), facts, kernel.asm["ptx"])

    def shown_text(self, source: KernelSource) -> str:
        return "".join(f"# {name} = {value}\n" for name, value in source.defines.items()) + source.text


def triton_name() -> str:
    try:
        import triton
    except ImportError as error:
        raise MachineError(f"Triton is missing ({error}): pip install triton") from None
    return f"Triton {triton.__version__}"


def triton_target(arch: str) -> Any:
    from triton.backends.compiler import GPUTarget

    if not (found := re.fullmatch(r"sm_(\d+)[af]?", arch)):
        raise Error(f"Triton compiles for an architecture such as 'sm_90', not {arch!r}.")
    return GPUTarget("cuda", int(found[1]), 32)


def _likely_causes(code: Mapping[str, Any]) -> dict[str, str]:
    """See `Binary.likely_cause`."""
    causes = {}
    if ".tf32" in code["ptx"] and "tf32x3" not in code.get("ttir", ""):
        causes["wrong"] = (
            "tl.dot cuts float32 operands to TF32, which keeps about 3 digits. If that is meant, give "
            'rtol=1e-2. If not, pass input_precision="ieee".'
        )
    if re.search(r"wgmma\S*\.(e4m3|e5m2)", code["ptx"]):
        causes["wrong"] = (
            "This GPU's tensor cores add fp8 products with less than float32's precision. If that is "
            "acceptable, give rtol=3e-2. If not, pass max_num_imprecise_acc to tl.dot."
        )
    if "tt.int_to_ptr" in code.get("ttir", ""):
        causes["wrong"] = causes["crashed"] = (
            "The kernel makes pointers from integers, and an address from your process means nothing in "
            "the measuring process. Tune a wb.Function that takes the tensors and builds the table."
        )
    return causes


def _refusal(source: KernelSource, error: BaseException) -> Error:
    """A fault inside a helper is a chain of errors, and only the last one says what is wrong."""
    chain: list[str] = []
    cause: BaseException | None = error
    while cause:
        if not any(repr(cause) in earlier for earlier in chain):
            chain.append(f"{type(cause).__name__}: {cause}")
        cause = cause.__cause__
    # The command names temporary files that are gone.
    words = re.sub(r"Repro command: .*", "", "\n".join([*chain, _diagnostics(2)])).strip()
    if is_machine_trouble(words) or is_short_of_memory(words):
        return compiler_trouble(source, words)
    return (LimitError if _OVER_A_LIMIT.search(words) else CompileError)(words)


def _diagnostics(stderr: int) -> str:
    """MLIR and LLVM report on the standard error, which is a file. They follow that with the whole module."""
    text = os.pread(stderr, _MOST_DIAGNOSTIC_BYTES, 0).decode(errors="replace")
    return re.split(r"^(?:#\w+ = |module )", text, maxsplit=1, flags=re.MULTILINE)[0].strip()


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever else is printed must not mix with the answer
    try:
        result: Compiled | Error = TritonCompiler().compile_in_place(*pickle.load(sys.stdin.buffer))
    except Error as refused:
        result = refused
    with answers:
        pickle.dump(result, answers)
