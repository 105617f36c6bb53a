"""Stands in, under NVRTC, for the host's headers: it has the names that kernels take from them.

A source that needs more of a header fails to compile with these, and so goes to nvcc.
"""

import math
import re
import sys
from collections.abc import Iterator

from workbench.engines.directives import blank_comments, directives
from workbench.engines.sources import KernelSource

HEADER = "workbench-libc.h"

_C_HEADERS = (
    "assert",
    "float",
    "inttypes",
    "limits",
    "math",
    "stddef",
    "stdint",
    "stdio",
    "stdlib",
    "string",
)
_STANDARD_HEADERS = (
    *(name for stem in (*_C_HEADERS, "time") for name in (f"{stem}.h", f"c{stem}")),
    *("stdbool.h", "stdarg.h", "ctype.h", "errno.h", "signal.h", "malloc.h", "memory.h", "strings.h"),
    *("unistd.h", "fcntl.h", "getopt.h", "dlfcn.h", "dirent.h", "pthread.h", "omp.h"),
    *("cuda.h", "cuda_runtime_api.h", "cuda_profiler_api.h", "device_launch_parameters.h"),
)
# C++'s library and POSIX's, but for the two headers that NVRTC has built in.
_OTHER_STANDARD = re.compile(r"(?!new$|initializer_list$)\w+|sys/.*")
_CUBLAS = ("cublas.h", "cublas_v2.h", "cublasLt.h")
CUB = "cub/cub.cuh"  # it has host code, so only those of its parts that the source names are included
_CUB_PARTS = {
    "Block": "AdjacentDifference Discontinuity Exchange Histogram Load MergeSort RadixRank RadixSort Reduce "
    "RunLengthDecode Scan Shuffle Store",
    "Warp": "Exchange Load MergeSort Reduce Scan Store",
}
# Headers of libraries that only host code calls.
HOST_LIBRARY = re.compile(
    r"(cublas|cudnn|cufft|cusolver|cusparse|nccl|nvml|nvtx|nvToolsExt|cuda_profiler).*"
    r"|(curand|mpi|omp|helper_(cuda|functions|timer|string|image|gl))\.h|torch/extension\.h"
    r"|(E?GL|GLES\d|X11|vulkan|pybind11)/.*|cuda_\w+_interop\.h"
)
_HALF_TYPES = re.compile(r"\b(__half|half2|half\s*[*&>;]|(__)?nv_bfloat16)|\bhalf\s+\w|2half|2bfloat16")

# The types are spelt as libcu++ spells them under NVRTC, since a source may include both.
_SIGNED = {8: "signed char", 16: "short", 32: "int", 64: "long long"}
_STANDARD_TYPES = {
    **{f"int{bits}_t": type for bits, type in _SIGNED.items()},
    **{f"uint{bits}_t": f"unsigned {type.removeprefix('signed ')}" for bits, type in _SIGNED.items()},
    **{"intptr_t": "long long", "uintptr_t": "unsigned long long"},
}
_TYPES = _STANDARD_TYPES | {
    **{"uint": "unsigned int", "ushort": "unsigned short", "ulong": "unsigned long", "ssize_t": "long"},
}
_MACROS = {
    "INFINITY": "__builtin_bit_cast(float, 0x7f800000)",
    "NAN": "__builtin_bit_cast(float, 0x7fc00000)",
    "HUGE_VALF": "__builtin_bit_cast(float, 0x7f800000)",
    "HUGE_VAL": "__builtin_bit_cast(double, 0x7ff0000000000000)",
    "FLT_MAX": "3.40282346638528859812e+38F",
    "FLT_MIN": "1.17549435082228750797e-38F",
    "FLT_EPSILON": "1.1920928955078125e-7F",
    "DBL_MAX": sys.float_info.max,
    "DBL_MIN": sys.float_info.min,
    "DBL_EPSILON": sys.float_info.epsilon,
    "M_E": math.e,
    "M_PI": math.pi,
    "M_PI_2": math.pi / 2,
    "M_PI_4": math.pi / 4,
    "M_1_PI": "0.31830988618379067154",
    "M_2_PI": "0.63661977236758134308",
    "M_2_SQRTPI": "1.12837916709551257390",
    "M_SQRT2": math.sqrt(2),
    "M_SQRT1_2": math.sqrt(0.5),
    "M_LN2": "0.69314718055994530942",
    "M_LN10": "2.30258509299404568402",
    "M_LOG2E": "1.4426950408889634074",
    "M_LOG10E": "0.43429448190325182765",
    "CHAR_BIT": 8,
    **{
        name: value
        for bits, suffix, stems in (
            (8, "", ("INT8", "SCHAR")),
            (16, "", ("INT16", "SHRT")),
            (32, "", ("INT32", "INT")),
            (64, "LL", ("INT64", "LLONG")),
        )
        for stem in stems
        for name, value in {
            f"{stem}_MAX": f"{2 ** (bits - 1) - 1}{suffix}",
            f"{stem}_MIN": f"(-{2 ** (bits - 1) - 1}{suffix} - 1)",
            f"U{stem.replace('SCHAR', 'CHAR')}_MAX": f"{2**bits - 1}{'U' * (bits >= 32)}{suffix}",
        }.items()
    },
    "SIZE_MAX": f"{2**64 - 1}UL",
}

# What kernels take from C++'s library, by the header of libcu++ that has it.
_FROM_LIBCUDACXX = {
    "type_traits": re.compile(
        r"(integral|bool)_constant|(true|false)_type|(conditional|enable_if|decay|common_type)(_t)?"
        r"|(make_(un)?signed|remove_(cv|const|pointer))(_t)?"
        r"|is_(same|integral|floating_point|arithmetic|(un)?signed|pointer|const|convertible)(_v)?"
    ),
    "limits": re.compile("numeric_limits"),
}
# NVRTC has these built in, with their overloads for float.
_MATHS = re.compile(
    r"(a?(sin|cos|tan)h?|atan2|exp(2|m1)?|log(2|10|1p)?|sqrt|cbrt|hypot|erfc?|floor|ceil|round|trunc"
    r"|fabs|fma|fmax|fmin|fmod|copysign)f?|abs|isnan|isinf|isfinite"
)
_CHOICES = {"min": "__b < __a ? __b : __a", "max": "__a < __b ? __b : __a"}


def names(source: KernelSource) -> set[str]:
    """The types, macros and headers that it would supply."""
    return {*_TYPES, *_MACROS, *_host_headers(source), "std"}


def headers(source: KernelSource) -> dict[str, str]:
    """`HEADER` is included ahead of the source. It has only names that the source mentions."""
    text = "\n".join([*source.files.values(), source.entry, source.define_lines, *source.flags])
    words = set(re.findall(r"\w+", text))
    lines = [f"typedef {type} {name};" for name, type in _TYPES.items() if name in words]
    lines += [
        f"namespace std {{ using ::{name}; }}" for name in (*_STANDARD_TYPES, "size_t") if name in words
    ]
    lines += [
        f"#ifndef {name}\n#define {name} {value}\n#endif" for name, value in _MACROS.items() if name in words
    ]
    lines += _from_std(text)
    stand_ins = {name: stand_in(name, text) for name in _host_headers(source)}
    return {HEADER: "\n".join([*lines, ""]), CUB: _cub_includes(words), **stand_ins}


def _from_std(text: str) -> Iterator[str]:
    code = blank_comments(text)
    if re.search(r"\bnamespace\s+std\s*\{", code):  # a source that was written for NVRTC brings its own
        return
    for name in sorted(set(re.findall(r"(?<!cuda::)\bstd::(\w+)", code))):
        for header in (header for header, pattern in _FROM_LIBCUDACXX.items() if pattern.fullmatch(name)):
            yield f"#if __has_include(<cuda/std/{header}>)\n#include <cuda/std/{header}>"
            yield f"namespace std {{ using ::cuda::std::{name}; }}\n#endif"
        if _MATHS.fullmatch(name):
            yield f"namespace std {{ using ::{name}; }}"
        if name in _CHOICES:
            yield "namespace std { template <class _Tp> __device__ constexpr const _Tp &"
            yield f"{name}(const _Tp &__a, const _Tp &__b) {{ return {_CHOICES[name]}; }} }}"


def _host_headers(source: KernelSource) -> list[str]:
    included = (line.header or "" for text in source.files.values() for line in directives(text))
    others = (name for name in included if _OTHER_STANDARD.fullmatch(name) or HOST_LIBRARY.fullmatch(name))
    return [*_STANDARD_HEADERS, *_CUBLAS, *others]


def _cub_includes(words: set[str]) -> str:
    paths = ["util_ptx", "thread/thread_operators"] + [
        f"{scope}/{scope}{re.sub('(?=[A-Z])', '_', part)}".lower()
        for scope, parts in _CUB_PARTS.items()
        for part in parts.split()
        if scope + part in words
    ]
    return "".join(f"#include <cub/{path}.cuh>\n" for path in paths)


def stand_in(header: str, text: str) -> str:
    """One line. Sources count on cuBLAS for the 16-bit types, whose headers take long to compile."""
    return "#include <cuda_bf16.h>" if header in _CUBLAS and _HALF_TYPES.search(text) else ""
