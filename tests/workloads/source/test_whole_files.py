"""CUDA files as people have them compile without an edit, and without a GPU."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tuning.twins import by_knob, sweep

import workbench as wb
from workbench.engines.cuda import nvcc, nvrtc
from workbench.engines.cuda.compiler import find_disassembler
from workbench.engines.cuda.cubin import COOPERATIVE, launch_facts
from workbench.engines.cuda.toolkit import find_programs, header_folders
from workbench.history.store.code import TrialCode

pytest.importorskip("cuda.bindings.nvrtc")
needs_nvcc = pytest.mark.skipif(not find_programs("nvcc"), reason="There is no nvcc")

Y = np.zeros(32, "f4")
STORE = "__global__ void k(float *y) { y[threadIdx.x] = %s; }\n"
MAIN = "int main() { k<<<1, 32>>>(nullptr); }\n"
SEVEN = "1088421888"  # as PTX stores 7.0f

# In the manner of a project that keeps a reference, several kernels and a benchmark in one file.
PROGRAM = r"""
#include <stdio.h>
#include <vector>
#include "../common/check.h"
#define ITEMS 4
namespace demo {
static __constant__ float weights[2];
namespace {
template <typename T, int THREADS, bool IS_WEIGHTED = true>
__global__ void __launch_bounds__(THREADS) scale(T *y, const T *__restrict__ x, int n) {
    extern __shared__ float staged[];
    #pragma unroll ITEMS
    for (int item = 0; item < ITEMS; item++) {
        int i = (blockIdx.x * ITEMS + item) * THREADS + threadIdx.x;
        staged[threadIdx.x] = i < n ? x[i] : 0;
        if (i < n) y[i] = staged[threadIdx.x] * (IS_WEIGHTED ? weights[0] : 1) + weights[1];
    }
}
}
}
__global__ void large(float *y) { __shared__ float all[ITEMS * 8000]; all[threadIdx.x] = *y; y[1] = all[7]; }
std::vector<float> reference(std::vector<float> x, int THREADS) { return {x[0] * THREADS, '}'}; }
int main() { std::vector<float> x(4); CHECK(cudaDeviceSynchronize()); printf("%f\n", reference(x, 1)[0]); }
"""

GRID_SUM = """
#include <cooperative_groups.h>
__global__ void k(float *y, float *parts) {
    if (threadIdx.x == 0) parts[blockIdx.x] = blockIdx.x;
    cooperative_groups::this_grid().sync();
    if (blockIdx.x == 0 && threadIdx.x == 0) y[0] = parts[gridDim.x - 1] / (gridDim.x - 1);
}"""

ROW_SUMS = """
#include <cstdio>
#include <cub/cub.cuh>
template <typename T, int THREADS>
static __global__ void row_sums(T *y, const T *x, int cols) {
    __shared__ typename cub::BlockReduce<T, THREADS>::TempStorage storage;
    T sum = 0;
    for (int i = threadIdx.x; i < cols / THREADS * THREADS; i += THREADS) sum += x[blockIdx.x * cols + i];
    sum = cub::BlockReduce<T, THREADS>(storage).Sum(sum);
    if (threadIdx.x == 0) y[blockIdx.x] = sum;
}
int main() { std::puts("row sums"); return cudaDeviceSynchronize(); }
"""


def kernel(source, name="k", **options):
    return wb.Kernel(source, name, **{"args": {"y": Y}, "block": 32, "grid": 1} | options)


def program(folder, check="#define CHECK(call) (call)\n"):
    for name, text in {"run #2/scale (1).cu": PROGRAM, "common/check.h": f"// µs\n{check}"}.items():
        (folder / name).parent.mkdir()
        (folder / name).write_bytes(text.replace("\n", "\r\n").encode("cp1252"))
    x = np.arange(1000, dtype="f4")
    return wb.Kernel(
        str(folder / "run #2/scale (1).cu"),
        "scale",
        args={"y": 0 * x, "x": x, "n": len(x)},
        constants={"weights": np.array([2, 1], "f4")},
        expect=2 * x + 1,
        knobs={"THREADS": [64, 256], "ITEMS": [1, 2]},
        block="THREADS",
        grid="ceil_div(n, THREADS * ITEMS)",
        shared="4 * THREADS",
    )


@pytest.mark.parametrize(
    "source",
    [
        "#include <stdio.h>\n#include <algorithm>\n#include <cublas_v2.h>\n" + STORE % "T",
        "#include <float.h>\n" + STORE % "fminf(INFINITY, FLT_MAX) * M_PI * (uint)T * (uint32_t)1",
        "typedef unsigned long uint64_t;\n#define INFINITY 1e30f\n" + STORE % "(uint64_t)T * INFINITY",
        "namespace std { struct true_type { enum { value = 1 }; }; }\n"
        + STORE % "(uint)T * std::true_type::value",
        "#if 0\n#include BACKEND\n#endif\n" + STORE % "T",
        "#include <stdint.h>\n#include <cub/cub.cuh>\n#include <cooperative_groups.h>\n#include <mma.h>\n"
        + STORE % "(int64_t)T * sizeof(cub::WarpReduce<float>) * cooperative_groups::this_grid().size()",
    ],
    ids=["host headers", "familiar names", "its own names", "its own std", "dead code", "libraries"],
)
def test_nvrtc_takes_familiar_names_and_cudas_headers(source):
    compiled = kernel(source, knobs={"T": [1, 2]}).compile()
    assert compiled.compiler.startswith("NVRTC") and compiled.registers > 0


def test_the_familiar_names_have_the_values_that_numpy_gives_them():
    values = {
        **{"FLT_MAX": np.finfo("f4").max, "FLT_MIN": np.finfo("f4").tiny, "FLT_EPSILON": np.finfo("f4").eps},
        **{
            "M_1_PI": 1 / np.pi,
            "M_2_SQRTPI": 2 / np.sqrt(np.pi),
            "M_LN2": np.log(2),
            "M_LOG2E": np.log2(np.e),
        },
        **{"INT_MIN": -(2**31), "UINT_MAX": 2**32 - 1, "UCHAR_MAX": 255, "INT64_MIN": -(2**63)},
    }
    checks = [f"static_assert({name} == {float(value).hex()});" for name, value in values.items()]
    compiled = kernel("\n".join([*checks, "static_assert(INFINITY > DBL_MAX);", STORE % "NAN"])).compile()
    assert compiled.compiler.startswith("NVRTC")


@needs_nvcc
def test_a_whole_program_goes_to_nvcc(tmp_path):
    compiled = program(tmp_path).compile({"THREADS": 256, "ITEMS": 2}, arch="sm_80")
    assert compiled.compiler.startswith("nvcc") and compiled.spill_bytes == 0
    assert ".maxntid 256" in compiled.ptx and ".target sm_80" in compiled.ptx


def test_host_code_is_left_out_if_its_headers_are_missing(tmp_path):
    check = """#include <helper_cuda.h>
    #include "absent.h"
    static absent::Handle handle = {1, 2};
    struct Timer { absent_event start; void stop(); };
    void Timer::stop() { absent_record(start); }
    extern "C" void check(absent::Status<int> status) {
    #define CHECK(call) check(call)
    }"""
    with pytest.warns(UserWarning, match="absent.h was not found") as caught:
        compiled = program(tmp_path, check).compile()
    assert len(caught) == 1 and compiled.compiler.startswith("NVRTC") and "main" not in compiled.source


@pytest.mark.filterwarnings("ignore:absent.h")
@pytest.mark.parametrize("rest", ["", MAIN])
def test_a_missing_header_that_the_kernel_needs_is_named(rest, monkeypatch):
    monkeypatch.setattr(nvcc, "find_programs", lambda name: [])
    with pytest.raises(wb.Error, match=r"absent\.h.*include_dirs"):
        kernel('#include "absent.h"\n' + STORE % "from_header()" + rest).compile()


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("namespace a::b { static " + STORE % 7 + "}", "k"),
        ("namespace a { " + STORE % 1 + "} namespace b { " + STORE % 7 + "}", "b::k"),
        ("__global__ void k(double *y) {} __global__ void k(float *y, int n) {}" + STORE % 7, "k"),
        ("template <class T, int N = 7> __global__ void k(T *y) { y[0] = N; }", "k"),
        ("template <int N> __global__ void k(int *y) {} template <int N> " + STORE % "N", "k<7>"),
        ('#define MAKE(v) extern "C" __global__ void k_##v(float *y) { *y = v; }\nMAKE(1) MAKE(7)', "k_7"),
    ],
)
def test_a_name_finds_its_kernel(source, name):
    assert SEVEN in kernel(source, name).compile().ptx


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("namespace a { " + STORE % 1 + "} namespace b { " + STORE % 7 + "}", "a::k, b::k"),
        ("template <int BM, int BN> " + STORE % 1, r"BM has no value.*'k<BM, BN>'"),
        ("__global__ void k(int *y) {} __global__ void k(double *y) {}", r"(?s)overloads.*k\(int \*\)"),
        ("__global__ void j(float *y) {} void k(float *y) {}", "not __global__. The kernels are: j"),
    ],
)
def test_a_name_that_finds_no_one_kernel_is_refused(source, words):
    with pytest.raises(wb.Error, match=words):
        kernel(source)


def test_nvrtc_takes_a_makefiles_flags_and_text_with_windows_marks():
    source = "\ufeff#define V \\\r\n 7\r\n" + STORE % "V"
    compiled = kernel(source, flags="-O3 -lineinfo -lcublas -gencode arch=compute_80,code=sm_80").compile()
    assert compiled.compiler.startswith("NVRTC") and SEVEN in compiled.ptx and ".loc" in compiled.ptx


def test_a_self_contained_kernel_is_not_tried_first(monkeypatch):
    monkeypatch.setattr(nvrtc, "syntax_errors", lambda *_: pytest.fail("It was tried"))
    assert SEVEN in kernel(STORE % "V", knobs={"V": [7, 8]}, flags="--use_fast_math").compile().ptx


def test_the_toolkits_own_folder_is_left_to_the_compiler():
    flags = [f"-I{folder}" for folder in (*header_folders(), "/usr/include")]
    subject = kernel(
        "#include <math.h>\n#include <cuda_fp16.h>\n#include <cub/cub.cuh>\n" + STORE % 1, flags=flags
    )
    assert not subject.read_source()[0].headers


def test_a_template_library_is_stored_but_sees_no_knob(tmp_path):
    (tmp_path / "cute").mkdir()
    (tmp_path / "cute/int.hpp").write_text('#include "base.hpp"\ntemplate <int N> struct Int : Base<N> {};')
    (tmp_path / "cute/base.hpp").write_text("template <int N> struct Base { enum { value = N }; };")
    source = "#include <cute/int.hpp>\n" + STORE % "Int<N>::value"
    subject = kernel(source, knobs={"N": [1, 7]}, include_dirs=tmp_path)
    assert SEVEN in subject.compile({"N": 7}).ptx and len(subject.read_source()[0].headers) == 2


def test_a_plain_mistake_is_reported_by_nvrtc_alone(monkeypatch):
    monkeypatch.setattr(nvcc.Nvcc, "ptx", lambda *_: pytest.fail("nvcc ran"))
    with pytest.raises(wb.Error, match=r'kernel\.cu\(2\): error: expected a ";"') as caught:
        kernel("#include <stdio.h>\n" + STORE % "1 2").compile()
    assert "nvcc" not in str(caught.value)


@needs_nvcc
def test_the_compiler_is_chosen_once(monkeypatch):
    trials, check = [], nvrtc.syntax_errors
    monkeypatch.setattr(nvrtc, "syntax_errors", lambda *each: trials.append(each) or check(*each))
    subject = kernel(STORE % "V" + MAIN, knobs={"V": range(20)})
    assert not trials
    for _ in range(2):
        solver = subject.snapshot()[1]
        assert all(solver.specialise({"V": value}).compiler.startswith("nvcc") for value in range(20))
    assert len(trials) == 1


@needs_nvcc
def test_one_config_that_needs_nvcc_takes_them_all_there():
    source = "#if V == 1\n#include <ratio>\nstatic_assert(std::kilo::num == 1000);\n#endif\n" + STORE % 1
    assert (
        kernel(source, knobs={"V": [0, 1, 2]}).snapshot()[1].specialise({"V": 0}).compiler.startswith("nvcc")
    )


def test_pypis_nvcc_serves_where_none_is_on_path(tmp_path, monkeypatch):
    if not any("site-packages" in path for path in find_programs("nvcc")):
        pytest.skip("The nvcc extra is not installed")
    for program_name in ("gcc", "g++"):
        (tmp_path / program_name).symlink_to(shutil.which(program_name))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "site-packages" in nvcc.find_nvcc().path
    assert kernel(STORE % 7 + MAIN, flags="-O3 -arch sm_70 -lcublas").compile().registers > 0


def test_a_missing_nvcc_is_named_with_its_command(monkeypatch):
    monkeypatch.setattr(nvcc, "find_programs", lambda name: [])
    with pytest.raises(wb.Error, match=r"pip install .*\[nvcc\]"):
        kernel("#include <ratio>\n" + STORE % "std::kilo::num" + MAIN).compile()


def test_without_nvcc_nvrtc_takes_what_the_kernel_reaches(monkeypatch):
    monkeypatch.setattr(nvcc, "find_programs", lambda name: [])
    source = """
    #include <map>
    using std::map;
    typedef enum { PLAIN, TRIPLE = 3 } Mode;
    typedef struct { cudaStream_t stream; Absent *absent; } Launcher;
    static float *y, total = 0;
    __host__ void sum(float *y) { map<int, int> counts; }
    template <class T> void launch(T *y) {}
    template void launch<float>(float *y);
    __launch_bounds__(64) __global__ void other(float *y) { y[0] = UNDEFINED; }
    __device__ float before_ampere() { return 4; }
    __device__ float for_one_config() { return 3; }
    #ifdef __CUDA_RUNTIME_H__
    inline void prepare() { sum(y); }
    #endif
    __global__ void k(float *y) {
        float sum = 0, total = TRIPLE;
    #if __CUDA_ARCH__ < 800
        sum += before_ampere();
    #endif
    #if A == 1 && B == 2
        total = for_one_config();
    #endif
        y[0] = sum + total;
    }
    """
    source += "\nstd::map<std::pair<int, int>, int> pairs() { if (y) { sum(y); } return {}; }\n"
    source += "#ifdef __CUDACC_RTC__\nvoid unseen_by_the_parser() { sum(y); }\n#endif\n"
    subject = kernel(source + MAIN, knobs={"A": [1, 2], "B": [1, 2]})
    compiled = subject.compile({"A": 1, "B": 2}, arch="sm_75")
    assert compiled.compiler.startswith("NVRTC") and SEVEN in compiled.ptx


def test_nvrtc_has_the_traits_limits_and_maths_of_std(monkeypatch):
    monkeypatch.setattr(nvcc, "find_programs", lambda name: [])
    source = """
    static_assert(std::is_same_v<decltype(std::sqrt(1.f) + std::abs(1.f)), float>);
    static_assert(std::numeric_limits<float>::lowest() == -FLT_MAX && std::min(2, 3) == 2);
    template <bool IS_WIDE> __global__ void k(float *y, std::bool_constant<IS_WIDE>) {
        y[0] = std::max(sizeof(std::conditional_t<IS_WIDE, double, float>), sizeof(short)) - 1;
    }"""
    assert SEVEN in kernel(source + MAIN, "k<true>").compile().ptx


def test_aliases_of_a_missing_librarys_names_go_with_its_host_code(monkeypatch):
    monkeypatch.setattr(nvcc, "find_programs", lambda name: [])
    source = """#include <cudnn_frontend.h>
namespace front = cudnn_frontend;
using Plans = std::tuple<std::shared_ptr<front::Plan>,
                         std::shared_ptr<front::Plan>>;
typedef std::map<std::pair<int, int>, Plans> Cache;
template <class T> using Owned = std::unique_ptr<front::Box<T>>;
static Cache cache;
static std::map<std::pair<int, int>, Plans> older;
namespace digits { constexpr int seven = 7; }
namespace near = digits;
namespace nearer = near;
"""
    assert SEVEN in kernel(source + STORE % "nearer::seven" + MAIN).compile().ptx


def test_a_constant_from_another_file_is_asked_for(monkeypatch):
    monkeypatch.setattr(nvcc, "find_programs", lambda name: [])
    with pytest.raises(wb.Error, match=r"includes both.*-DLANES="):
        kernel(STORE % "LANES").compile()
    assert SEVEN in kernel(STORE % "LANES", flags="-DLANES=7").compile().ptx


@needs_nvcc
def test_host_code_that_nvcc_refuses_does_not_stop_the_kernel():
    source = "#include <ratio>\n" + STORE % "std::kilo::num"
    compiled = kernel(source + "int main() { return cudaDeviceProp().removedField; }").compile()
    assert compiled.compiler.startswith("nvcc") and compiled.registers > 0


def test_a_mistake_in_the_kernel_is_not_buried_under_its_host_code(monkeypatch):
    monkeypatch.setattr(nvcc, "find_programs", lambda name: [])
    with pytest.raises(wb.Error, match='"mistyped" is undefined') as caught:
        kernel(STORE % "mistyped" + MAIN).compile()
    assert "nvcc" not in str(caught.value)


def test_pycudas_own_headers_are_found(tmp_path, monkeypatch):
    (tmp_path / "pycuda/cuda").mkdir(parents=True)
    (tmp_path / "pycuda/__init__.py").touch()
    (tmp_path / "pycuda/cuda/pycuda-seven.hpp").write_text("#define SEVEN 7")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "pycuda", raising=False)
    assert SEVEN in kernel("#include <pycuda-seven.hpp>\n" + STORE % "SEVEN").compile().ptx


@pytest.mark.parametrize(("symbol", "expected"), [("waits", True), ("counts", False)])
def test_only_a_kernel_that_waits_for_its_grid_is_cooperative(symbol, expected):
    ptx = ".entry counts()\n{\nmov.u32 %r1, %nctaid.x;\n}\n.entry waits()\n{\nmov.u32 %r1, %envreg1;\n}\n"
    source = wb.KernelSource("k.cu", GRID_SUM, symbol)
    assert launch_facts(source, symbol, lambda: ptx) == {COOPERATIVE: expected}


@pytest.mark.parametrize("flag", ["-ccbin=./program", "-DA=$(program)", "-Xcompiler=-wrapper,program"])
def test_a_stored_trials_flags_cannot_run_a_program(flag):
    source = wb.KernelSource("k.cu", STORE % 1, "k", flags=("-O3", flag), compiler="nvcc 13.0")
    with pytest.raises(wb.Error, match="can run any program"):
        _ = TrialCode((source,), "cuda", "sm_90").ptx


def test_compile_gives_the_listings_and_the_spills():
    source = """__global__ void __launch_bounds__(1024, 2) k(float *y) {
        float held[HELD];
        _Pragma("unroll") for (int i = 0; i < HELD; i++) held[i] = y[i + threadIdx.x];
        for (int turn = 0; turn < y[0]; turn++)
            _Pragma("unroll") for (int i = 0; i < HELD; i++) held[i] *= held[(i + 1) % HELD];
        _Pragma("unroll") for (int i = 0; i < HELD; i++) y[i] = held[i];
    }"""
    subject = kernel(source, knobs={"HELD": [1, 2, 48]}, where="HELD > 1")
    light, heavy = subject.compile(), subject.compile({"HELD": 48})
    assert "#define HELD 2" in light.source and re.search(r"\.target sm_90\b", light.ptx)
    assert light.spill_bytes == 0 < heavy.spill_bytes and f"Used {heavy.registers} registers" in heavy.log
    assert not find_disassembler() or "STL" in heavy.sass
    for options, words in (({"config": {"HOLD": 1}}, "Did you mean 'HELD'"), ({"arch": 90}, "sm_80")):
        with pytest.raises(wb.Error, match=words):
            subject.compile(**options)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*was not found")
@pytest.mark.parametrize(("check", "compiler"), [("", "nvcc"), ("#include <absent.h>\n", "NVRTC")])
def test_a_whole_program_is_swept_planned_called_and_reported(check, compiler, tmp_path):
    subject = program(tmp_path, f"{check}#define CHECK(call) (call)\n")
    result = sweep(subject)
    assert list(result.frame.status) == ["ok"] * 4, list(result.frame.message)
    assert all(name.startswith(compiler) for name in result.frame.compiler)
    assert ".entry" in result.code().ptx
    plan = wb.plan(subject)
    assert not plan.notes
    x = np.ones(1000, "f4")
    np.testing.assert_array_equal(plan(x=x)["y"], 3 * x)
    wb.report(result, tmp_path / "report.html")
    assert compiler in (tmp_path / "report.html").read_text()


@pytest.mark.gpu
@needs_nvcc
def test_a_file_with_cub_takes_each_librarys_arrays_and_says_what_is_wrong(tmp_path):
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    (tmp_path / "rows.cu").write_text(ROW_SUMS)
    x = torch.ones(8, 192, device="cuda")
    subject = wb.Kernel(
        tmp_path / "rows.cu",
        "row_sums",
        args={"y": cupy.zeros(8, "f4"), "x": x, "cols": 192},
        expect=lambda x: x.sum(1),
        outputs="y",
        baseline=lambda x: x.sum(1),
        knobs={"THREADS": [64, 128]},
        block="THREADS",
        grid=8,
    )
    result = sweep(subject)
    rows = by_knob(result.frame, "THREADS")
    right, wrong = rows[64], rows[128]
    assert (right.status, wrong.status) == ("ok", "wrong") and right.compiler.startswith("nvcc")
    assert "y[0]" in wrong.message and "off by 64" in wrong.message and wrong.max_error == 64
    plan = wb.plan(subject)
    for twos in (np.full((8, 192), 2, "f4"), 2 * x, cupy.full((8, 192), 2, "f4")):
        y = plan(x=twos)["y"]
        assert type(y) is type(twos) and y.tolist() == [384] * 8
    wb.report(result, tmp_path / "report.html")
    assert "row_sums" in (tmp_path / "report.html").read_text()


@pytest.mark.gpu
def test_a_kernel_that_waits_for_its_grid_is_launched_cooperatively():
    args = {"y": Y[:1], "parts": wb.Scratch("BLOCKS")}
    subject = kernel(GRID_SUM, args=args, expect=[1], knobs={"BLOCKS": [8, 100_000]}, grid="BLOCKS")
    rows = sweep(subject).frame.set_index("status")
    assert sorted(rows.index) == ["invalid", "ok"] and "must run at once" in rows.message["invalid"]
    assert wb.plan(subject)()["y"] == 1


def test_the_benchmark_sweeps_kernels_whose_options_hold_functions(tmp_path):
    (tmp_path / "f.c").write_text("void f(float *y) { *y = 1; }")
    (tmp_path / "kernels.py").write_text(
        "import numpy as np\n"
        "args = {'y': np.zeros(1, 'f4')}\n"
        "KERNELS = {'f': dict(source='f.c', name='f', args=args, verify=lambda y: y[0] == 1)}"
    )
    script = Path(__file__).parents[3] / "benchmarks/whole_files.py"
    command = [sys.executable, script, tmp_path, "--sweep", tmp_path / "kernels.py", "--jobs=1"]
    assert subprocess.check_output(command, text=True).endswith("\n1 of 1\n")
