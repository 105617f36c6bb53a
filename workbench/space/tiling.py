"""What a tile configuration asks of a matmul. The meaning of its levels depends on its pipeline."""

import math
from dataclasses import dataclass, field, replace

from workbench.core.errors import Error, Unsupported
from workbench.core.units import ceil_div, round_up
from workbench.space.tiles import CPU_LEVELS, Level, LoweringConfig

_THREE_LEVELS = ("distribution", "vector_common_parallel", "vector_reduction")
_CACHE_LEVELS = ("cache_parallel", "cache_reduction")
_CPU_PIPELINES = ("CPUDoubleTilingExpert", "CPUDoubleTilingPadExpert", "DoubleTilingExpert")
_TILE_AND_FUSE = ("TileAndFuse", "LLVMGPUTileAndFuse")
_SIMT, _TENSOR_CORE = "LLVMGPUMatmulSimt", "LLVMGPUMatmulTensorCore"
_REDUCING = ("cache_reduction", "vector_reduction", "reduction", "partial_reduction")


@dataclass(frozen=True)
class Tiling:
    """Three levels, in elements. `labels` has what the user's text called each, for messages."""

    family: str  # "portable" (either engine), "simt", "mma", "wgmma", "skinny" or "quantised"
    block: tuple[int, int]
    inner: tuple[int, int] | None  # of a thread or a warp; None leaves it to the solver
    step: int
    extras: dict[str, int] = field(default_factory=dict)  # other knobs, by their short names
    labels: tuple[str, ...] = ("level 1", "level 2", "level 3")
    warnings: tuple[str, ...] = ()  # each size that does not run as it was written


def resolve(config: LoweringConfig, batch_axes: int, m: int, n: int, k: int) -> Tiling:
    return _within_block(_by_pipeline(config, _Loops(batch_axes, (m, n, max(k, 1)))))


def _within_block(tiling: Tiling) -> Tiling:
    """As in IREE, an inner tile that is larger than its block is clamped to the block."""
    (m, n), inner = tiling.block, tiling.inner
    if inner is None or (cut := (min(inner[0], m), min(inner[1], n))) == inner:
        return tiling
    warning = (
        f"Tile {tiling.labels[1]} asks for {inner[0]}×{inner[1]}, which does not fit in the {m}×{n} of "
        f"{tiling.labels[0]}, so it runs as {cut[0]}×{cut[1]}."
    )
    return replace(tiling, inner=cut, warnings=(*tiling.warnings, warning))


def _by_pipeline(config: LoweringConfig, loops: "_Loops") -> Tiling:
    pipeline = config.pipeline or ("TileAndFuse" if config.dialect == "iree_gpu" else _CPU_PIPELINES[0])
    if pipeline in _CPU_PIPELINES and config.dialect != "iree_gpu":
        return _double_tiling(config, loops)
    if pipeline in _TILE_AND_FUSE and config.dialect == "iree_gpu":
        return _tile_and_fuse(config, loops)
    if pipeline in (_SIMT, _TENSOR_CORE) and config.dialect == "iree_codegen":
        return _one_level(config, loops)
    supported = (*_CPU_PIPELINES[:2], _SIMT, _TENSOR_CORE, _TILE_AND_FUSE[0])
    if pipeline in (*supported, *_CPU_PIPELINES, *_TILE_AND_FUSE):
        raise Error(f"The pipeline {pipeline} does not take a #{config.dialect}.lowering_config.")
    raise Unsupported(f"The pipeline {pipeline} is not supported. Supported: {', '.join(supported)}.")


@dataclass(frozen=True)
class _Loops:
    batch_axes: int
    extents: tuple[int, int, int]

    def read(self, level: Level | None, label: str, *, parallel: bool, reduction: bool) -> tuple[int, ...]:
        """A level's sizes for M, N and K, once it is known to tile only the loops that it may."""
        if level is None:
            return (0, 0, 0)
        names = ", ".join(["batch"] * self.batch_axes + ["M", "N", "K"])
        where = f"Tile {label}, {list(level.sizes)}"
        if len(level.sizes) > self.batch_axes + 3:
            raise Error(f"{where}: it has {len(level.sizes)} entries, and this matmul's loops are {names}.")
        if level.scalable or list(level.interchange) != sorted(level.interchange):
            raise Unsupported(f"{where}: scalable sizes and loop interchange are not supported.")
        *batch, m, n, k = level.sizes + (0,) * (self.batch_axes + 3 - len(level.sizes))
        if k and not reduction:
            raise Error(f"{where}: it tiles parallel loops only, so its entry for K must be 0, not {k}.")
        if (m or n or any(batch)) and not parallel:
            raise Error(
                f"{where}: it tiles the reduction loop K only, so its other entries must be 0 ({names})."
            )
        if any(size > 1 for size in batch):
            raise Unsupported(f"{where}: the loops are {names}, and a batch tile must be 0 or 1.")
        return m, n, k

    def nest(self, block: tuple[int, ...], inner: tuple[int, ...]) -> tuple[tuple[int, int], tuple[int, int]]:
        """0 keeps a loop's current extent. An untiled block is padded to whole inner tiles."""
        m, n = (block[i] or round_up(self.extents[i], inner[i] or 1) for i in (0, 1))
        return (m, n), (inner[0] or m, inner[1] or n)


def _named_levels(config: LoweringConfig) -> dict[str, tuple[str, Level]]:
    """Each level under its role, with the label that a message should use."""
    if config.dialect in ("iree_cpu", "iree_gpu"):
        return {level.name: (f"level {level.name}", level) for level in config.levels}
    count = len(config.levels)
    if count == 5 or count > 6:
        raise Error(f"A positional tile configuration has 1 to 4 levels, or 6, and this has {count}.")
    roles = CPU_LEVELS if count == 6 else (*_THREE_LEVELS, "vector_inner_parallel")
    return {roles[index]: (f"level {index + 1}", level) for index, level in enumerate(config.levels)}


def _read_levels(
    config: LoweringConfig, loops: _Loops, roles: tuple[str, ...]
) -> tuple[list[tuple[int, ...]], tuple[str, ...]]:
    levels = _named_levels(config)
    for role, (label, level) in levels.items():
        if role not in roles and any(level.sizes):
            raise Unsupported(
                f"Tile {label}, {list(level.sizes)}: the solver has the levels {', '.join(roles)}, "
                f"so {role} must be all 0."
            )
    is_named = config.dialect in ("iree_cpu", "iree_gpu")
    found = [levels.get(role, (f"level {role if is_named else n}", None)) for n, role in enumerate(roles, 1)]
    sizes = [
        loops.read(level, label, parallel=role not in _REDUCING, reduction=role in _REDUCING)
        for role, (label, level) in zip(roles, found, strict=True)
    ]
    return sizes, tuple(label for label, _ in found)


def _double_tiling(config: LoweringConfig, loops: _Loops) -> Tiling:
    if config.workgroup_size:
        raise Error(f"{config.pipeline or 'A CPU pipeline'} takes no workgroup_size.")
    sizes, labels = _read_levels(config, loops, (*_THREE_LEVELS, *_CACHE_LEVELS))
    block, inner, (_, _, step), cached, (_, _, cached_step) = sizes
    of_block, of_inner, of_step, of_cached, of_cached_step = labels
    warnings = []
    # The solvers' block and K step are what they keep in cache, so a cache level that cuts further sets them.
    smaller = tuple(min(filter(None, pair), default=0) for pair in zip(block, cached, strict=True))
    if smaller != block:
        if any(size not in (0, cut) for size, cut in zip(block, smaller, strict=True)):
            warnings.append(
                f"Tile {of_cached} subdivides the blocks of {of_block}. The solver has one level of blocks, "
                f"so it distributes the smaller ones, {list(smaller[:2])}."
            )
        block, of_block = smaller, of_cached
    if 0 < cached_step < loops.extents[2] and cached_step != step:
        if step:
            warnings.append(
                f"Tile {of_cached_step} and {of_step} both tile K. The solver has one step for K, "
                f"so it takes the outer one, {cached_step}, and not {step}."
            )
        step, of_step = cached_step, of_cached_step
    return Tiling(
        "portable",
        *loops.nest(block, inner),
        step or loops.extents[2],
        labels=(of_block, of_inner, of_step),
        warnings=tuple(warnings),
    )


def _tile_and_fuse(config: LoweringConfig, loops: _Loops) -> Tiling:
    extras = {key: value for key, value in config.options.items() if isinstance(value, int)}
    if config.intrinsic is None:
        if not any(level.name == "thread" for level in config.levels):
            raise Error("The pipeline TileAndFuse needs a `thread` level or an `mma_kind`.")
        (block, inner, reduction), labels = _read_levels(config, loops, ("workgroup", "thread", "reduction"))
        return Tiling("simt", *loops.nest(block, inner), reduction[2] or loops.extents[2], extras, labels)
    name, shape = config.intrinsic
    (block, counts, reduction), labels = _read_levels(config, loops, ("workgroup", "subgroup", "reduction"))
    # Here `subgroup` and `reduction` count intrinsic tiles.
    outer, inner_tile = loops.nest(block, (counts[0] * shape[0], counts[1] * shape[1]))
    step = (reduction[2] or ceil_div(loops.extents[2], shape[2])) * shape[2]
    family = next((kind for kind in ("wgmma", "skinny", "quantised") if kind in name.lower()), "mma")
    return Tiling(family, outer, inner_tile if any(counts) else None, step, extras, labels)


def _one_level(config: LoweringConfig, loops: _Loops) -> Tiling:
    if len(config.levels) != 1:
        raise Error(f"{config.pipeline} takes one level, [[M, N, K]], and this has {len(config.levels)}.")
    sizes = loops.read(config.levels[0], "level 1", parallel=True, reduction=True)
    m, n, k = (size or extent for size, extent in zip(sizes, loops.extents, strict=True))
    family, labels = "simt" if config.pipeline == _SIMT else "mma", ("level 1", "workgroup_size", "level 1")
    extras = (
        {"stages": depth} if isinstance(depth := config.pipeline_options.get("pipeline_depth"), int) else {}
    )
    if not config.workgroup_size:
        return Tiling(family, (m, n), None, k, extras, labels)
    x, y, z = (*config.workgroup_size, 1, 1)[:3]
    where = f"Tile workgroup_size, {list(config.workgroup_size)}"
    if z != 1 or math.prod(config.workgroup_size) > 1024:
        raise Error(f"{where}: a workgroup has at most 1024 threads, with z = 1.")
    if family == "mma" and x % 32:
        raise Error(f"{where}: x counts whole warps, so it must be a multiple of 32.")
    across = x // 32 if family == "mma" else x
    if m % y or n % across:
        raise Error(f"{where}: {y} by {across} workers must divide level 1's {m} by {n} tile.")
    return Tiling(family, (m, n), (m // y, n // across), k, extras, labels)
