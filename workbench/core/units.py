"""Figures as people read them."""


def format_bytes(count: float) -> str:
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= size:
            return f"{count / size:.4g} {unit}"
    return f"{count:.0f} B"


def format_time(microseconds: float) -> str:
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if microseconds >= size:
            return f"{microseconds / size:.4g} {unit}"
    return f"{microseconds:.4g} µs"


def energy_unit(joules: float) -> tuple[str, float]:
    """The unit to read such an energy in, and its size in joules."""
    return ("J", 1.0) if joules >= 1 else ("mJ", 1e-3) if joules >= 1e-3 else ("µJ", 1e-6)


def format_energy(joules: float) -> str:
    unit, size = energy_unit(joules)
    return f"{joules / size:.4g} {unit}"


def format_rate(flops_per_second: float) -> str:
    if flops_per_second >= 1e12:
        return f"{flops_per_second / 1e12:.4g} TFLOP/s"
    return f"{flops_per_second / 1e9:.4g} GFLOP/s"


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def round_up(count: int, step: int) -> int:
    return ceil_div(count, step) * step
