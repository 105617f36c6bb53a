"""Finds the knobs that bear on each topic of a diagnosis, from their names, the code and the launch."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from workbench.engines.directives import blank_comments
from workbench.history.store.schema import Row
from workbench.profiling.instructions import (
    ATOMICS,
    BANK_CONFLICTS,
    DIVERGENCE,
    SPILLS,
    TOO_FEW_BLOCKS,
    UNCOALESCED,
)
from workbench.solvers.settings import solver_config
from workbench.space.knobs import Config
from workbench.workloads.search_spaces import SearchSpace
from workbench.workloads.source.reading.reach import words

LATENCY, REUSE, SHARED_MEMORY, BLOCK_SIZE = "latency", "reuse", "shared memory", "block size"
_BLOCK_SHAPE = "block shape"

_TILE = r"(block|tile)(_size)?_?[mnqd]$|^b[mn]$|^block(_size)?$"
# The usual names, of the built-in solvers' knobs and of Triton's. The first patterns bear most.
_BY_NAME = {
    UNCOALESCED: ("coalesc|stride|layout|transpos|^staged$", "^vec", "^lanes$"),
    BANK_CONFLICTS: ("pad|swizzl|skew",),
    SPILLS: ("maxnreg|regs|registers|min_?blocks", "^(warp|tile)_[mn]$|^t[mn]$|^num_warps$|^unroll", _TILE),
    TOO_FEW_BLOCKS: ("split|^(cluster|stream)_k$", _TILE, "^(unroll|rows|lanes)$"),
    DIVERGENCE: (),
    ATOMICS: ("atomic|privat|replic|copies",),
    LATENCY: ("stages|prefetch|ahead|pingpong|overlap", "unroll|^vec|warps|threads"),
    REUSE: (r"^(warp|tile)_[mn]$|^t[mn]$", _TILE, "^group_(size_)?m$|^cluster(_[mn])?$|^stash$"),
    SHARED_MEMORY: ("stages|^stash$", "block(_size)?_k$|^bk$", _TILE),
    BLOCK_SIZE: ("threads|warps",),
}
_TYPE = r"(?:float|double|int|unsigned|half|__half|char|short|long|\w+_t|T)\d?"
# What, in a line of a user's CUDA, decides each topic.
_IN_CODE = {
    SPILLS: re.compile(r"__launch_bounds__\([^)]*|#pragma\s+unroll.*"),
    DIVERGENCE: re.compile(r"\b(?:if|switch|while|for)\s*\((?:[^()]|\([^()]*\))*|^.*\?"),
    ATOMICS: re.compile(r"^.*\batomic.*"),
}
_ASSIGNMENT = re.compile(r"\b(\w+)\s*[-+*]?=(?!=)(?=([^;]*))")
_DEFINITION = re.compile(r"#\s*define\s+(\w+)(.*)")
_ARRAY = re.compile(rf"\b{_TYPE}\s+(\w+)\[")
_POINTER = re.compile(r"\*\s*(\w+)\s*=([^;]*)")
_SUBSCRIPT = re.compile(r"\b(\w+)((?:\[[^]]*\])+)")
_LONGEST_LINE = 400


def knobs_by_topic(
    config: Config, solver: str, code: str = "", space: SearchSpace | None = None, trials: Sequence[Row] = ()
) -> dict[str, list[str]]:
    """`code` is the user's own, and `trials` are the problem's. Knobs that moved their times come first."""
    names = {id.removeprefix(f"{solver}."): id for id in config}
    in_code = _in_code(blank_comments(code), names) if code else {}
    by_launch = _in_launch(space, config) if space else {}
    gains, topics = _gains(config, trials), {}
    for topic, patterns in _BY_NAME.items():
        named = [name for pattern in patterns for name in names if re.search(pattern, name.lower())]
        # A launch is known exactly, so a name adds nothing to it.
        found = by_launch.get(topic) or [*in_code.get(topic, ()), *named]
        if topic in (UNCOALESCED, DIVERGENCE):  # a block's shape decides which threads share a warp
            found = [*found, *by_launch.get(_BLOCK_SHAPE, ())]
        if found:
            ranked = sorted(dict.fromkeys(found), key=lambda n: (-gains.get(names[n], 1), n not in named))
            topics[topic] = ranked
    return topics


def block_count(geometry: Mapping[str, Any]) -> int:
    """Of the largest launch; 0 if the solution does not say."""
    return max(math.prod(each.get("grid", [0])) for each in geometry.get("launches", [geometry]))


def _gains(config: Config, trials: Sequence[Row]) -> dict[str, float]:
    """For each knob, the most that a change of it alone sped this config up."""
    timed = [(solver_config(row), row["time_us"]) for row in trials if row["time_us"]]
    own = min((time for other, time in timed if other == config), default=0)
    gains: dict[str, float] = {}
    for other, time in timed:
        changed = [id for id in config if other.get(id) != config[id]]
        if own and len(changed) == 1:
            gains[changed[0]] = max(gains.get(changed[0], 0), own / time)
    return gains


def _in_launch(space: SearchSpace, config: Config) -> dict[str, list[str]]:
    """The knobs that change the grid, the block or a limit on registers."""

    def geometry(settings: Config) -> Mapping[str, Any]:
        return space.solver.solution(space.problem, space.device, settings).geometry

    if not (usual := geometry(config)):  # only a user's kernel tells its launch
        return {}
    found: dict[str, list[str]] = {TOO_FEW_BLOCKS: [], BLOCK_SIZE: [], _BLOCK_SHAPE: [], SPILLS: []}
    for knob in space.solver.space(space.problem, space.device).knobs:
        for value in {knob.choices[0], knob.choices[-1]} - {config[knob.id]}:
            with suppress(Exception):  # the neighbour may be illegal, and the user's functions run on it
                other = geometry(config | {knob.id: value})
                differs = {
                    TOO_FEW_BLOCKS: block_count(other) != block_count(usual),
                    SPILLS: _register_limits(other) != _register_limits(usual),
                    BLOCK_SIZE: other.get("block") != usual.get("block"),
                    _BLOCK_SHAPE: len(block := usual.get("block", ())) > 1 and other["block"][0] != block[0],
                }
                for topic in filter(differs.get, differs):
                    found[topic].append(knob.id)
    return found


def _register_limits(geometry: Mapping[str, Any]) -> list[str]:
    return re.findall(r"maxrregcount\W+(\d+)", " ".join(geometry.get("flags", ())))


def _in_code(code: str, knobs: Collection[str]) -> dict[str, list[str]]:
    """It follows assignments and `#if`s back from the lines that each topic is about."""
    arrays: dict[str, str] = {}  # each one's topic. Any other is in global memory
    sources: dict[str, set[str]] = defaultdict(set)
    seeds: dict[str, set[str]] = defaultdict(set)
    for line, conditions in _with_conditions(code):
        for name, value in _ASSIGNMENT.findall(line) or _DEFINITION.findall(line):
            sources[name] |= words(value) | conditions
        parts = {topic: pattern.findall(line) for topic, pattern in _IN_CODE.items()}
        if "__shared__" in line:
            arrays |= {name: BANK_CONFLICTS for name, _ in _SUBSCRIPT.findall(line)}
            parts = {SHARED_MEMORY: [line], BANK_CONFLICTS: [line]}
        else:
            arrays |= dict.fromkeys(_ARRAY.findall(line), SPILLS)
            for name, value in _POINTER.findall(line):
                for pointed_to in words(value) & arrays.keys():
                    arrays[name] = arrays[pointed_to]
            for name, indices in _SUBSCRIPT.findall(line):
                parts.setdefault(arrays.get(name, UNCOALESCED), []).append(name + indices)
        for topic, texts in parts.items():
            seeds[topic].update(*(words(text) | conditions for text in texts))
    return {topic: [word for word in _traced(own, sources) if word in knobs] for topic, own in seeds.items()}


def _traced(found: set[str], sources: Mapping[str, set[str]]) -> Iterator[str]:
    """Nearest first."""
    seen: set[str] = set()
    while found:
        yield from sorted(found)
        seen |= found
        found = set().union(*(sources.get(word, ()) for word in found)) - seen


def _with_conditions(code: str) -> Iterator[tuple[str, set[str]]]:
    """Each line, with the words of the `#if`s that are open there."""
    open_ifs: list[set[str]] = []
    for line in code.splitlines():
        if not (found := re.match(r"\s*#\s*(if|elif|endif)(.*)", line)):
            yield line.strip()[:_LONGEST_LINE], set().union(*open_ifs)
        elif found[1] == "if":
            open_ifs.append(words(found[2]))
        elif open_ifs:
            last = open_ifs.pop()
            open_ifs += [last | words(found[2])] * (found[1] == "elif")
