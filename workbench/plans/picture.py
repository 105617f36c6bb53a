"""Draws nested tiles as SVG. Lines and text take the page's colour, so they suit either theme."""

from dataclasses import dataclass

from workbench.core.units import round_up

_SIDE, _GAP, _TOP = 200, 50, 44
_THINNEST = 24
_CLOSEST_LINES = 2.5
# From Okabe and Ito's colour-blind-safe palette.
_BLUE, _ORANGE, _GREEN, _VERMILION = "#0072B2", "#E69F00", "#009E73", "#D55E00"


@dataclass(frozen=True)
class Nesting:
    """A rectangle, as (rows, columns), and the pieces that it is cut into."""

    whole: tuple[int, int]
    piece: tuple[int, int]


def draw(output: Nesting, block: Nesting, reduction: Nesting) -> str:
    panels = [
        _panel(0, "Output", "blocks", output, "none", _BLUE),
        _panel(1, "One block", "tiles", block, _BLUE, _ORANGE),
        _panel(2, "Its rows of A", "steps", reduction, "none", _GREEN),
    ]
    width, height = 3 * _SIDE + 2 * _GAP + 2, _TOP + _SIDE + 26
    legend = f'<rect x="1" y="{height - 14}" width="12" height="12" fill="{_VERMILION}" opacity="0.45"/>'
    legend += f'<text x="18" y="{height - 4}">padding past the edge</text>'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="The nested tiles" width="{width}" '
        f'height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" '
        f'fill="currentColor">{"".join(panels)}{legend}</svg>'
    )


def _panel(index: int, title: str, pieces: str, nesting: Nesting, background: str, highlight: str) -> str:
    (rows, columns), (piece_rows, piece_columns) = nesting.whole, nesting.piece
    padded_rows, padded_columns = round_up(max(rows, 1), piece_rows), round_up(max(columns, 1), piece_columns)
    longest = max(padded_rows, padded_columns)
    height, width = (max(_SIDE * extent / longest, _THINNEST) for extent in (padded_rows, padded_columns))
    down, across = height / padded_rows, width / padded_columns

    def box(box_rows: int, box_columns: int, style: str) -> str:
        return f'<rect width="{max(box_columns * across, 1):.1f}" height="{max(box_rows * down, 1):.1f}" {style}/>'

    inside = f"M0 0H{columns * across:.1f}V{rows * down:.1f}H0Z"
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
        + f'<path d="M0 0H{width:.1f}V{height:.1f}H0Z{inside}" fill-rule="evenodd" fill="{_VERMILION}" opacity="0.45"/>'
        + box(piece_rows, piece_columns, f'fill="{highlight}"')
        + f'<path d="{lines}" stroke="currentColor" opacity="0.35"/>'
        + box(rows, columns, 'fill="none" stroke="currentColor"')
        + "</g>"
    )
