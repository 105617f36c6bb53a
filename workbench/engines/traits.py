"""The facts about a backend that callers ask for, in groups of plain data."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hardware:
    kind: str  # benchdnn's name for it, which `engine=` accepts too
    unit: str  # what `Device.units` counts
    shares_host_cores: bool  # kernels compete with the compilers, so the two must take turns
    shares_host_memory: bool  # kernels use host arrays in place, and can corrupt their process's heap


@dataclass(frozen=True)
class Language:
    description: str  # completes the sentence "This kernel is ..."
    keyword: str  # marks a source as being in this language; empty if nothing does
    source_suffix: str
    binary_suffix: str
    has_grid: bool  # a launch needs a grid and a block

    @property
    def filename(self) -> str:
        """The name of a source that is given as text."""
        return f"kernel{self.source_suffix}"


@dataclass(frozen=True)
class Timing:
    """How to read a backend's times. The defaults serve rows whose engine is unknown."""

    clock: str = ""  # part of the stored `timing_method`
    # Even on a quiet machine, a time moves between runs by this share of itself plus these microseconds.
    drift: float = 0.03
    drift_us: float = 0.2
    preemption: float = 1.0  # the most that other programs multiply a trial's fastest sample by
    load_period_s: float = 0.15  # under load its clocks may swing, and a reading must last one swing
    wake_s: float = 0.04  # how long its clocks may stay low after it has been idle
    launch_bound_us: float = 0.0  # a shorter kernel cannot fill the device
    honours_fpmath: bool = False  # a matmul's `fpmath` selects faster arithmetic, with a higher peak
    remark: str = ""  # printed beside the device's name, so that nobody takes the times for a GPU's


@dataclass(frozen=True)
class Scale:
    """Sizes that show what the device can do within seconds, and the pace to expect of a first sweep."""

    dtype: str
    matmul_side: int  # of a square matmul that comes near the arithmetic peak
    largest_extent: int  # in a generated set of problems
    problem_count: int
    trial_overhead_s: float
    typical_flops: float  # per second, for a middling config
