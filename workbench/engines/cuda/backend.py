"""The cuda backend. Its parts are imported on first use, since PyCUDA and the driver may be missing."""

from dataclasses import replace

from workbench.engines.base import Backend, Compiler, EnergyCounter, Engine, Meter
from workbench.engines.cuda.compiler import CudaCompiler
from workbench.engines.cuda.nvrtc import nvrtc_name
from workbench.engines.device import Device
from workbench.engines.sources import KernelSource, shipped_source
from workbench.engines.traits import Hardware, Language, Scale, Timing

# Stands in where there is no GPU, so that kernels still compile and tiles are still checked.
H100 = Device("cuda", "an H100", "sm_90a", 132, 80 << 30, compiler="", capability=90, shared_memory=227 << 10)


class CudaBackend(Backend):
    name = "cuda"
    hardware = Hardware("gpu", unit="multiprocessor", shares_host_cores=False, shares_host_memory=False)
    language = Language("CUDA", "__global__", ".cu", ".cubin", has_grid=True)
    compiler = CudaCompiler()
    meter_modules = ("workbench.engines.cuda.meter", "platformdirs", "pynvml")
    has_nsight_counters = True
    timing = Timing(
        "events",
        drift=0.03,
        drift_us=0.2,
        load_period_s=1.0,
        wake_s=0.16,
        launch_bound_us=10,
        honours_fpmath=True,
    )
    scale = Scale(
        "bf16",
        matmul_side=4096,
        largest_extent=8192,
        problem_count=50,
        trial_overhead_s=0.1,
        typical_flops=5e13,
    )

    def find_device(self, index: int) -> Device:
        from workbench.engines.cuda.discovery import cuda_device

        return cuda_device(index)

    def compile_target(self) -> Device:
        return replace(H100, compiler=nvrtc_name()) if self.why_unusable() else self.find_device(0)

    def compiler_for(self, source: KernelSource) -> Compiler:
        if not source.compiler.startswith("Triton"):
            return self.compiler
        from workbench.engines.cuda.triton_compiler import TritonCompiler

        return TritonCompiler()

    def open_engine(self, device: Device) -> Engine:
        from workbench.engines.cuda.engine import cuda_engine

        return cuda_engine(device)

    def open_meter(self, device: Device) -> Meter:
        from workbench.engines.cuda.meter import CudaMeter

        return CudaMeter(device, *self.meter_sources())

    def energy_counter(self, device: Device) -> EnergyCounter:
        from workbench.engines.cuda.energy import energy_counter

        return energy_counter(device)

    def meter_sources(self) -> list[KernelSource]:
        """The first trial waits for the two large kernels, so they compile side by side."""
        return [
            shipped_source("cuda/runtime/meter.cu", "compare", {"WITHOUT_FILL": 1}),
            shipped_source("cuda/runtime/meter.cu", "fill_normal", {"WITHOUT_COMPARE": 1}),
        ]


CUDA = CudaBackend()
