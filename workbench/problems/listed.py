"""One entry of a problem set."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from workbench.core.errors import Error
from workbench.graph.graph import Graph

# Our own option, with a reason. It marks a problem that asks for more than benchdnn's terms can say,
# so that its text is never read back as the simpler problem that is left.
UNSUPPORTED = "--unsupported="


@dataclass(frozen=True, eq=False)
class ListedProblem:
    """The graph is built on first use, because a set may hold a million problems."""

    name: str
    weight: int  # how often the problem occurs in its model
    text: str  # the options and the descriptor that list this problem alone
    build: Callable[[], Graph] = field(repr=False)
    driver: str = "matmul"  # benchdnn's matmul, conv or bnorm, or one of our own

    @property
    def graph(self) -> Graph | None:
        return self._built if isinstance(self._built, Graph) else None

    @property
    def reason(self) -> str | None:
        """Why there is no graph."""
        return self._built if isinstance(self._built, str) else None

    @cached_property
    def _built(self) -> Graph | str:
        try:
            return self.build()
        except Error as error:
            return str(error)
