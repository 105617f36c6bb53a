"""Draws nested tiles as SVG. Lines and text take the page's colour, so they suit either theme."""

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.core.units import ceil_div

Ranges = Sequence[Sequence[int]]  # each is a first index and an end

_SIDE, _GAP, _TOP, _LEGEND = 200, 50, 44, 26
_THINNEST = 24
_CLOSEST_LINES = 2.5
# From Okabe and Ito's colour-blind-safe palette.
_BLUE, _YELLOW, _GREEN, _VERMILION = "#0072B2", "#F0E442", "#009E73", "#D55E00"
_PADDING_STYLE = f'fill="{_VERMILION}" opacity="0.6"'


@dataclass(frozen=True)
class Nesting:
    """A rectangle as (rows, columns), the pieces that it is cut into, and all that is computed for it."""

    whole: tuple[int, int]
    piece: tuple[int, int]
    padded: tuple[int, int]

    @property
    def pixels(self) -> tuple[float, float]:
        rows, columns = (max(_SIDE * extent / max(self.padded), _THINNEST) for extent in self.padded)
        return rows, columns


def draw(output: Nesting, block: Nesting, reduction: Nesting) -> str:
    parts = [
        _panel(0, "Output", "blocks", output, "none", _BLUE),
        _panel(1, "One block", "tiles", block, _BLUE, _YELLOW),
        _panel(2, "Its rows of A", "steps", reduction, "none", _GREEN),
    ]
    nestings = (output, block, reduction)
    width, height = 3 * _SIDE + 2 * _GAP + 2, _TOP + round(max(each.pixels[0] for each in nestings)) + 2
    if any(each.padded != each.whole for each in nestings):
        height += _LEGEND
        parts.append(f'<rect x="1" y="{height - 14}" width="12" height="12" {_PADDING_STYLE}/>')
        parts.append(f'<text x="18" y="{height - 4}">padding past the edge</text>')
    return _svg("The nested tiles", width, height, parts)


def draw_scores(scores: tuple[int, int], tile: tuple[int, int], visited: Ranges, whole: Ranges) -> str:
    """Each row of attention's tiles has a range that is visited, and within it one that needs no mask."""
    rows, columns = (max(ceil_div(extent, step), 1) for extent, step in zip(scores, tile, strict=True))
    height, width = Nesting(scores, tile, (rows * tile[0], columns * tile[1])).pixels
    down, across, stride = height / rows, width / columns, ceil_div(rows, _SIDE)
    parts = [
        f'<text y="18" font-weight="bold">Scores: {scores[0]}×{scores[1]}</text>',
        f'<text y="34">in tiles of {tile[0]}×{tile[1]}</text><g transform="translate(1 {_TOP})">',
    ]
    for index, (ranges, colour, name) in enumerate(
        [(visited, _VERMILION, "masked"), (whole, _BLUE, "whole")]
    ):
        bars = "".join(
            f"M{first * across:.1f} {row * down:.1f}H{end * across:.1f}"
            f"V{min(row + stride, rows) * down:.1f}H{first * across:.1f}Z"
            for row, (first, end) in list(enumerate(ranges))[::stride]
        )
        parts.append(f'<path d="{bars}M{width + 12:.1f} {20 * index}h12v12h-12Z" fill="{colour}"/>')
        parts.append(f'<text x="{width + 30:.1f}" y="{20 * index + 10}">{name}</text>')
    lines = [f"M0 {row * down:.1f}H{width:.1f}" for row in range(rows if down >= _CLOSEST_LINES else 0)]
    lines += [f"M{c * across:.1f} 0V{height:.1f}" for c in range(columns if across >= _CLOSEST_LINES else 0)]
    parts.append(f'<path d="{"".join(lines)}" stroke="currentColor" opacity="0.35"/>')
    parts.append(f'<rect width="{width:.1f}" height="{height:.1f}" fill="none" stroke="currentColor"/></g>')
    return _svg("The tiles of the scores", _SIDE + 2 * _GAP, _TOP + max(round(height), 32) + 2, parts)


def _svg(label: str, width: int, height: int, parts: Sequence[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="{label}" width="{width}" '
        f'height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" '
        f'fill="currentColor" style="max-width:100%;height:auto">{"".join(parts)}</svg>'
    )


def _panel(index: int, title: str, pieces: str, nesting: Nesting, background: str, highlight: str) -> str:
    (rows, columns), (piece_rows, piece_columns) = nesting.whole, nesting.piece
    (padded_rows, padded_columns), (height, width) = nesting.padded, nesting.pixels
    down, across = height / max(padded_rows, 1), width / max(padded_columns, 1)

    def box(box_rows: int, box_columns: int, style: str) -> str:
        box_width, box_height = max(box_columns * across, 2), max(box_rows * down, 2)
        return f'<rect width="{box_width:.1f}" height="{box_height:.1f}" {style}/>'

    padding = f"M0 0H{width:.1f}V{height:.1f}H0Z M0 0H{columns * across:.1f}V{rows * down:.1f}H0Z"
    lines = ""
    if piece_rows * down >= _CLOSEST_LINES:
        lines += "".join(f"M0 {row * down:.1f}H{width:.1f}" for row in range(0, padded_rows, piece_rows))
    if piece_columns * across >= _CLOSEST_LINES:
        lines += "".join(f"M{c * across:.1f} 0V{height:.1f}" for c in range(0, padded_columns, piece_columns))
    return (
        f'<g transform="translate({1 + index * (_SIDE + _GAP)} {_TOP})">'
        f'<text y="-26" font-weight="bold">{title}: {rows}×{columns}</text>'
        f'<text y="-10">in {pieces} of {piece_rows}×{piece_columns}</text>'
        + box(rows, columns, f'fill="{background}" opacity="0.25"')
        + box(min(piece_rows, rows), min(piece_columns, columns), f'fill="{highlight}"')
        + f'<path d="{padding}" fill-rule="evenodd" {_PADDING_STYLE}/>'
        + f'<path d="{lines}" stroke="currentColor" opacity="0.35"/>'
        + box(rows, columns, 'fill="none" stroke="currentColor"')
        + "</g>"
    )
