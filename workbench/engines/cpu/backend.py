"""The cpu backend. Its parts are imported on first use, so that a compile process starts without NumPy."""

from workbench.core.errors import Error
from workbench.engines.base import Backend, Engine, Meter
from workbench.engines.cpu.compiler import SystemCompiler
from workbench.engines.device import Device
from workbench.engines.traits import Hardware, Language, Scale, Timing


class CpuBackend(Backend):
    name = "cpu"
    hardware = Hardware("cpu", unit="thread", shares_host_cores=True, shares_host_memory=True)
    language = Language("C, as it has no __global__", "", ".c", ".so", has_grid=False)
    compiler = SystemCompiler()
    meter_modules = ("workbench.engines.cpu.meter", "platformdirs")
    # A preempted sample can be a hundred times too long, but a trial's fastest sample is not.
    timing = Timing("wall", drift=0.06, drift_us=1.0, preemption=3.0, remark="cpu engine")
    scale = Scale(
        "f32",
        matmul_side=1024,
        largest_extent=1024,
        problem_count=16,
        trial_overhead_s=0.35,
        typical_flops=2e10,
    )

    def find_device(self, index: int) -> Device:
        from workbench.engines.cpu.discovery import cpu_device

        if index:
            raise Error(f"The cpu engine has only device 0, not {index}.")
        return cpu_device()

    def open_engine(self, device: Device) -> Engine:
        from workbench.engines.cpu.engine import cpu_engine

        return cpu_engine(device)

    def open_meter(self, device: Device) -> Meter:
        from workbench.engines.cpu.meter import CpuMeter

        return CpuMeter(device)

    def worker_environment(self, device: Device) -> dict[str, str]:
        """NumPy's BLAS gets our thread count, and its idle threads sleep while our kernels are timed."""
        return {"OPENBLAS_NUM_THREADS": str(device.threads), "OPENBLAS_THREAD_TIMEOUT": "4"}


CPU = CpuBackend()
