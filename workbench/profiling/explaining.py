"""`wb.explain`: of a tile configuration, or of a stored trial."""

from dataclasses import dataclass, replace
from typing import Any

from workbench.core.errors import Error
from workbench.engines.registry import get_backend
from workbench.graph.graph import Graph
from workbench.history.store.schema import Row
from workbench.plans import explain as of_tiles
from workbench.plans.plan import Plan
from workbench.profiling.profile import Profile
from workbench.profiling.profiler import recall
from workbench.profiling.subjects import is_trial, subjects_of
from workbench.solvers.settings import solver_config
from workbench.tuning.result import SweepResult
from workbench.workloads.search_spaces import Request


@dataclass(frozen=True)
class TrialExplanation:
    """`tiles` explains the config's tiles, if it has any. Its members can be read from this as well."""

    profile: Profile
    tiles: of_tiles.Explanation | None

    def __getattr__(self, name: str) -> Any:
        if name not in of_tiles.Explanation.__dataclass_fields__ or self.tiles is None:
            raise AttributeError(f"This trial's explanation has no {name!r}.")
        return getattr(self.tiles, name)

    def __repr__(self) -> str:
        return "\n\n".join(repr(part) for part in (self.profile, self.tiles) if part)

    def _repr_html_(self) -> str:
        return "".join(part._repr_html_() for part in (self.profile, self.tiles) if part)


def explain(
    tiles: Any,
    graph: Graph | None = None,
    *,
    engine: str | None = None,
    device: int | None = None,
    history: Any = None,
) -> Any:
    """Explains tiles on a graph's first matmul, convolution or attention, or else a stored trial.

    A trial is its row or id, or a sweep's result or a plan of one problem. It is explained by its tiles,
    and by its stored profile or else the compiler's figures. Nothing is measured.
    """
    is_row = is_trial(tiles) and not isinstance(tiles, str)
    if not (is_row or isinstance(tiles, Plan | SweepResult) or (graph is None and _is_trial_id(tiles))):
        if graph is None:
            raise Error(
                "explain takes tiles and then a wb.Graph, or else a trial, a sweep's result or a plan. "
                f"It was given only a {type(tiles).__name__}."
            )
        return of_tiles.explain(tiles, graph, engine=engine, device=device)
    subject, *others = subjects_of(tiles, history)
    if others:
        raise Error(
            f"explain takes one problem, and this has {len(others) + 1}. "
            "Pass one trial's row, or use wb.profile(..., measure=False) for them all."
        )
    row = subject.row
    if isinstance(tiles, Plan) and (text := tiles.program.graph_json()):
        graph = Graph.from_json(text)
    if row["status"] not in ("ok", None):
        subject.notes.append(f"This trial is {row['status']}: {row['message']}")
    explained = None
    if (graph or row["graph_hash"]) and not row["is_baseline"]:
        try:
            explained = _of_tiles(row, graph or subject.graph())
        except Error as error:
            subject.notes.append(f"Its tiles cannot be explained here. {error}")
    return TrialExplanation(Profile([recall(subject)], subject.notes), explained)


def _is_trial_id(text: Any) -> bool:
    return isinstance(text, str) and text.isalnum()


def _of_tiles(row: Row, graph: Graph) -> of_tiles.Explanation | None:
    request = Request.of(graph, row["engine"], row["solver"])
    workload = next((each for each in request.program.workloads if each.key == row["problem"]), None)
    if workload is None or not request.solvers:
        raise Error(f"The graph does not have its problem, `{row['problem']}`.")
    target = get_backend(row["engine"]).compile_target()
    explained = of_tiles.explain_config(workload.problem, request.solvers[0], solver_config(row), target)
    if explained and target.name != row["device"]:
        return replace(explained, notes=[*explained.notes, f"The limits are those of {target.name}."])
    return explained
