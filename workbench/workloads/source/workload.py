"""A user's C or CUDA kernel as a Workload and a Program."""

import re
from functools import lru_cache

from workbench.core.errors import Error
from workbench.engines.directives import blank_comments
from workbench.engines.registry import get_backend
from workbench.workloads.base import Row
from workbench.workloads.source.kernel import Kernel
from workbench.workloads.source.solver import KernelSolver
from workbench.workloads.user.problem import UserProblem
from workbench.workloads.user.solver import UserSolver
from workbench.workloads.user.tunable import Tunable
from workbench.workloads.user.workload import UserProgram, UserWorkload

# Writing through a pointer to const takes a cast, or a library call that C only warns about.
_MAY_DROP_CONST = re.compile(
    r"\((?!\s*const\b)[\w\s]+\*[\w\s*]*\)|\bconst_cast\b|\bmem(cpy|move|set)\b|\basm\b"
)
# A GPU's heap belongs to the context, and outlives the kernel that took from it.
_USES_HEAP = re.compile(r"\b(malloc|new)\b")
_MAY_SET_MODE = re.compile(r"setcsr|_MM_SET_|\bfeset|__asm|fast-math|unsafe-math|-Ofast")


class KernelWorkload(UserWorkload):
    subject: Kernel
    solver: KernelSolver

    def __init__(self, subject: Tunable, problem: UserProblem, solver: UserSolver) -> None:
        super().__init__(subject, problem, solver)
        texts = (text for launch in self.solver.launches for text in launch.code.source.own_files.values())
        self.leaves_state |= any(
            _USES_HEAP.search(text) and _USES_HEAP.search(blank_comments(text)) for text in texts
        )

    def predates_a_check(self, row: Row) -> bool:
        """A row without terms is from before `const` arrays and floating-point modes were watched."""
        if row.get("check_terms") or row["status"] not in ("ok", "wrong"):
            return False
        return _could_slip_through(*self.solver.source.files.values(), *self.solver.source.flags)

    def has_been_edited(self) -> bool:
        try:
            return self.subject.read_source()[0].files != self.solver.source.files
        except Error:
            return True


class KernelProgram(UserProgram):
    workload_type = KernelWorkload
    solver: KernelSolver

    def choose_engine(self, asked: str | None) -> str:
        id, own = self.solver.id, self.solver.engine
        if asked not in (None, own):
            language = get_backend(own).language.description
            raise Error(f"{id} is {language}, so it runs on the {own} engine, not on {asked}.")
        return own


@lru_cache(maxsize=16)
def _could_slip_through(*texts: str) -> bool:
    code = blank_comments("\n".join(texts))
    return bool(_MAY_DROP_CONST.search(code) or _MAY_SET_MODE.search(code))
