"""Old drivers and MIG slices, through the real cuda-bindings over a stand-in for libcuda."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import workbench
from workbench.engines.cpu.compiler import compiler_command
from workbench.engines.cuda.clocks import Clocks
from workbench.engines.cuda.nvrtc import nvrtc_version
from workbench.engines.registry import find_device

pytest.importorskip("cuda.bindings")

LIBCUDA = """
#include <stdlib.h>
#include <string.h>
int cuDriverGetVersion(int *version) { *version = atoi(getenv("DRIVER")); return 0; }
static int device(int *device, int index) { *device = index; return 0; }
static int card_uuid(char *uuid, int device) { memset(uuid, 0xcc, 16); return 0; }
static int slice_uuid(char *uuid, int device) { memset(uuid, 0, 16); uuid[15] = device + 1; return 0; }
int cuGetProcAddress_v2(const char *name, void **found, int version, long flags, int *status) {
    *found = 0;
    if (!strcmp(name, "cuDeviceGet")) *found = device;
    if (!strcmp(name, "cuDeviceGetUuid")) *found = version < 11040 ? card_uuid : slice_uuid;
    return 0;
}"""
PYCUDA = """
import os
from unittest.mock import MagicMock
if os.environ["PYCUDA"] == "absent":
    raise ImportError("none")
init, device_attribute, Device = MagicMock(), MagicMock(), MagicMock()
get_driver_version = lambda: int(os.environ["DRIVER"])
Device.count.return_value = 2
Device().compute_capability.return_value = (8, 0)
Device().pci_bus_id.return_value = "0000:07:00.0"
"""
FIND = """
import json
from workbench.engines.registry import find_device, why_no_gpu
print(json.dumps(why_no_gpu() or [find_device("cuda", index).uuid for index in (0, 1)]))
"""


@pytest.fixture(scope="module")
def discover(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    building = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", folder / "libcuda.so.1", "-xc", "-"]
    subprocess.run([*compiler_command(), *building], input=LIBCUDA, text=True, check=True)
    (folder / "pycuda").mkdir()
    (folder / "pycuda/__init__.py").touch()
    (folder / "pycuda/driver.py").write_text(PYCUDA)

    def run(driver, pycuda="present"):
        paths = {name: f"{folder}:{os.getenv(name, '')}" for name in ("LD_LIBRARY_PATH", "PYTHONPATH")}
        environment = os.environ | paths | {"DRIVER": str(driver), "PYCUDA": pycuda}
        return json.loads(subprocess.check_output([sys.executable, "-c", FIND], env=environment))

    return run


def test_the_slices_of_one_card_are_told_apart(discover):
    assert discover(1000 * nvrtc_version()[0]) == [f"00000000-0000-0000-0000-00000000000{n}" for n in (1, 2)]


@pytest.mark.parametrize("pycuda", ["present", "absent"])
def test_a_cuda_11_driver_is_sent_to_a_newer_driver(discover, pycuda):
    message = discover(11080, pycuda)
    assert "only CUDA 11.8" in message and "525" in message and "extra" not in message


def test_an_nvrtc_newer_than_the_driver_must_be_removed(discover, tmp_path, monkeypatch):
    if nvrtc_version()[0] < 13:
        pytest.skip("needs NVRTC 13")
    assert re.search("only CUDA 12.2.*pip uninstall nvidia-cuda-nvrtc ", discover(12020))
    (tmp_path / "nvidia_cuda_nvrtc_cu12-12.9.86.dist-info").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert "extra" not in discover(12020)


def test_every_driver_function_that_we_call_is_in_cuda_12_0():
    from cuda.pathfinder import find_nvidia_header_directory

    headers = Path(find_nvidia_header_directory("cudart"))
    typedefs = "".join((headers / name).read_text() for name in ("cudaTypedefs.h", "cudaProfilerTypedefs.h"))
    old = {name for name, since in re.findall(r"PFN_(cu\w+?)_v(\d{4,})", typedefs) if int(since) <= 12000}
    sources = "".join(path.read_text() for path in Path(workbench.__file__).parent.rglob("*.py"))
    called = set(re.findall(r"\b(?:bindings|driver)\.(cu[A-Z][A-Za-z0-9]+)", sources))
    # `call_clock` uses these only where the driver has them.
    assert "cuLaunchKernelEx" in called and called - old == {"cuCtxRecordEvent", "cuCtxWaitEvent"}


class NotFound(Exception):
    pass


@pytest.mark.parametrize(("uuid", "megahertz"), [("aa", 1410), ("bb", 1980), ("slice", 1980), ("gone", None)])
def test_clocks_are_those_of_the_card_or_of_the_slices_card(monkeypatch, uuid, megahertz):
    def handle(name):
        if name not in ("GPU-aa", "GPU-bb", "MIG-slice"):
            raise NotFound
        return name

    nvml = SimpleNamespace(
        NVMLError=NotFound,
        NVML_CLOCK_SM=1,
        NVML_CLOCK_MEM=2,
        nvmlInit=lambda: None,
        nvmlDeviceGetHandleByUUID=handle,
        nvmlDeviceGetDeviceHandleFromMigDeviceHandle={"MIG-slice": "GPU-bb"}.get,
        nvmlDeviceGetClockInfo=lambda handle, _: {"GPU-aa": 1410, "GPU-bb": 1980}[handle],
        nvmlDeviceGetCurrentClocksThrottleReasons=lambda _: 0,
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    assert Clocks(uuid).read().get("core_clock_mhz") == megahertz


@pytest.mark.gpu
def test_the_uuid_is_one_that_nvidia_smi_lists():
    uuid = find_device("cuda").uuid
    assert re.search(f"(GPU|MIG)-{uuid}", subprocess.check_output(["nvidia-smi", "-L"], text=True))
    assert Clocks(uuid).read()["core_clock_mhz"] > 0
