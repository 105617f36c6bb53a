"""Times the building of spaces, and measures the peak memory of sampling those too large to list.

    .venv/bin/python benchmarks/space_building.py

Exits 1 if a million-point space takes more than 0.1 s.
"""

import math
import statistics
import sys
import time
import tracemalloc

from workbench.space.knobs import Knob
from workbench.space.listing import Listing
from workbench.space.space import Space

TARGET_SECONDS = 0.1
REPEATS = 7

TILES = dict.fromkeys(("m", "n", "k"), range(16, 176, 16)) | dict.fromkeys(
    ("tm", "tn", "stages"), range(1, 11)
)
SIX = dict.fromkeys("abcdef", range(1, 11))
TWELVE = dict.fromkeys("abcdefghijkl", range(1, 11))

LISTED = {
    "tile rules": (
        TILES,
        [
            "m % tm == 0",
            "n % tn == 0",
            "32 <= (m // tm) * (n // tn) <= 1024",
            "(m + n) * k * 2 * stages <= 232448",
        ],
    ),
    # The hard case: nothing is pruned before the last knob, and most points survive.
    "loose rules on all knobs": (
        SIX,
        ["a * b * c * d * e * f <= 200000", "a + b + c != d + e + f", "(a * f + c) % (e + 20) != 7"],
    ),
}
SAMPLED = {
    "loose rules": (TWELVE, ["a * b <= 64", "c % d == 0", "e + k + l < 25"]),
    "one in 130,000 legal": (TWELVE, ["a + b + c + d + e + f + g + h + i + j + k + l == 27"]),
    "tight rules on the last knobs": (TWELVE, ["g * h * i * j * k * l == 1000000", "a < l"]),
}


def build(values: dict[str, range], rules: list[str]) -> tuple[Listing, float]:
    start = time.perf_counter()
    listing = Space([Knob.of(name, choices) for name, choices in values.items()], rules).listing
    return listing, time.perf_counter() - start


def main() -> int:
    slowest = 0.0
    for name, (values, rules) in (LISTED | SAMPLED).items():
        tracemalloc.start()
        listing, _ = build(values, rules)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        seconds = statistics.median(build(values, rules)[1] for _ in range(REPEATS if name in LISTED else 1))
        slowest = max(slowest, seconds) if name in LISTED else slowest
        legal = f"{listing.size:,} legal" if listing.is_complete else f"about {listing.size:.3g} legal"
        print(
            f"{math.prod(map(len, values.values())):.0e} points, {name}: {seconds * 1e3:.0f} ms, "
            f"peak {peak / 2**20:.0f} MiB, {legal}, {len(listing.points):,} held"
        )
    return int(slowest > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
