"""What a history row says about a listed problem, whether or not it has a graph."""

import math
import re

from workbench.graph.buffers import as_part
from workbench.graph.fusion import fuse
from workbench.graph.graph import Graph
from workbench.graph.problem import Problem
from workbench.history.store.schema import Row
from workbench.problems.benchdnn.matmul import read_matmul
from workbench.problems.listed import UNSUPPORTED, ListedProblem
from workbench.tensors.specs import broadcast_shapes, row_major


def main_problem(problems: list[Problem]) -> Problem:
    """The one that a graph of several is about."""
    return max(problems, key=lambda problem: (problem.anchor is not None, problem.flops))


def traffic(graph: Graph) -> float:
    """The bytes that must move. An input counts once, by the most that any problem reads of it."""
    read = dict.fromkeys(graph.inputs, 0)
    for stage in fuse(graph):
        for (buffer, _), nbytes in zip(map(as_part, stage.inputs), stage.problem.bytes_read, strict=True):
            if isinstance(buffer, str) and buffer in read:
                read[buffer] = max(read[buffer], nbytes)
    return float(sum(read.values()) + sum(output.spec.nbytes for output in graph.outputs.values()))


def whole_columns(listed: ListedProblem) -> Row:
    """For one row that stands for all of it. Where it is a single problem, the key is that problem's."""
    named = {"problem_name": listed.name, "weight": float(listed.weight)}
    outside_key = ("--attr-scratchpad=", UNSUPPORTED)
    *words, descriptor = (word for word in listed.text.split() if not word.startswith(outside_key))
    key = " ".join([listed.driver, re.split("(?<=[0-9])_?n", descriptor)[0], *words])
    if listed.graph and (problems := [stage.problem for stage in fuse(listed.graph)]):
        main = main_problem(problems)
        whole = {"problem": key, "bytes": traffic(listed.graph)} if len(problems) > 1 else {}
        return named | {"problem": main.key} | main.columns() | whole
    columns = _matmul_columns(words, descriptor) if listed.driver == "matmul" else {}
    return named | {"problem": key, "operation": listed.driver} | columns


def _matmul_columns(words: list[str], descriptor: str) -> Row:
    given = dict(word.removeprefix("--").split("=", 1) for word in words)
    if "grouped" in given:
        return {}
    src, wei = read_matmul(descriptor).shapes
    (m, k), n = src[-2:], wei[-1]
    batch = math.prod(broadcast_shapes([src[:-2], wei[:-2]]) or ())
    tags = [given.get(name, "any") for name in ("stag", "wtag", "dtag")]
    fpmath = f"({given['attr-fpmath']})" if "attr-fpmath" in given else ""
    columns = {
        "dtypes": given.get("dt", "f32:f32:f32") + fpmath,
        "layouts": ":".join(row_major(len(src)) if tag == "any" else tag for tag in tags),
    }
    if batch >= 2**63:  # no column holds it
        return columns
    return columns | {"batch": batch, "m": m, "n": n, "k": k, "flops": 2.0 * batch * m * n * k}
