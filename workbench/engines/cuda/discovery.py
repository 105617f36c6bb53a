"""Finds the GPUs, or says what is missing. It makes no context, so it takes no GPU memory."""

import ctypes
import uuid
from functools import cache
from typing import Any

from workbench.core.errors import Error
from workbench.engines.cuda.nvrtc import nvrtc_name, nvrtc_version
from workbench.engines.device import Device, cuda_arch

OLDEST_CAPABILITY = 75
OLDEST_CUDA = 12


@cache
def cuda_device(index: int) -> Device:
    cuda = _initialised_pycuda()
    count = cuda.Device.count()
    if index >= count:
        raise Error(f"There is no CUDA device {index}: this machine has {count}, counted from 0.")
    driver = _version(cuda.get_driver_version())
    _check_driver(driver)
    compiler = nvrtc_version()
    if compiler[0] > driver[0]:
        raise Error(
            f"NVRTC is of CUDA {compiler[0]}, and the driver supports only CUDA {driver[0]}.{driver[1]}. "
            f"Update the driver, or {_way_to_nvrtc_12()}."
        )
    card, attribute = cuda.Device(index), cuda.device_attribute
    major, minor = card.compute_capability()
    capability = 10 * major + minor
    if capability < OLDEST_CAPABILITY:
        raise Error(f"{card.name()} has compute capability {major}.{minor}, and the cuda engine needs 7.5.")
    return Device(
        engine="cuda",
        name=card.name(),
        arch=cuda_arch(capability),
        sm_count=card.get_attribute(attribute.MULTIPROCESSOR_COUNT),
        memory=card.total_memory(),
        compiler=nvrtc_name(),
        driver="CUDA {}.{}".format(*driver),
        index=index,
        uuid=_uuid(index),
        capability=capability,
        shared_memory=card.get_attribute(attribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        l2_bytes=card.get_attribute(attribute.L2_CACHE_SIZE),
    )


def _way_to_nvrtc_12() -> str:
    """Advice on getting NVRTC 12. A newer one has to be removed, because the newest is the one loaded."""
    from importlib.metadata import distributions

    steps = []
    if any(distributions(name="nvidia-cuda-nvrtc")):
        steps.append("run `pip uninstall nvidia-cuda-nvrtc nvidia-cuda-runtime`")
    if not any(distributions(name="nvidia-cuda-nvrtc-cu12")):
        steps.append("install this package's cuda12 extra")
    return " and ".join(steps) or "take the newer NVRTC off the library path"


def _uuid(index: int) -> str:
    """Tells MIG slices apart.

    They share their card's PCI address, and under CUDA 12 its `cuDeviceGetUuid`.
    """
    from cuda.bindings import driver as bindings

    from workbench.engines.cuda.driver import checked

    get_uuid = getattr(bindings, "cuDeviceGetUuid_v2", bindings.cuDeviceGetUuid)
    return str(uuid.UUID(bytes=checked(get_uuid(checked(bindings.cuDeviceGet(index)))).bytes))


def _version(number: int) -> tuple[int, int]:
    return divmod(number // 10, 100)


def _check_driver(version: tuple[int, int]) -> None:
    if version[0] < OLDEST_CUDA:
        raise Error(
            f"The driver supports only CUDA {version[0]}.{version[1]}, and the cuda engine needs CUDA "
            f"{OLDEST_CUDA}. Update the driver to 525 or later."
        )


def _initialised_pycuda() -> Any:
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise Error(
            "The cuda engine needs an NVIDIA GPU and driver, and libcuda.so.1 was not found."
        ) from None
    try:
        import pycuda.driver as cuda
    except ImportError as error:
        number = ctypes.c_int()
        if library.cuDriverGetVersion(ctypes.byref(number)) == 0:  # no PyCUDA would help too old a driver
            _check_driver(_version(number.value))
        raise Error(
            f"The cuda engine needs PyCUDA ({error}). environment.yml installs a prebuilt one; "
            "this package's pycuda extra builds it, given the CUDA toolkit."
        ) from None
    try:
        cuda.init()
    except cuda.Error as error:
        raise Error(f"The cuda engine found a driver, but no GPU that it can use: {error}.") from None
    return cuda
