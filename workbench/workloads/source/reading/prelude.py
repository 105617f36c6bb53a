"""What the parser is told in place of the system's and CUDA's headers, which take seconds to read."""

from collections.abc import Collection

# The dtype of each class of CUDA's that holds one number or several, and how many it holds.
NUMBER_CLASSES = {
    "__half": ("float16", 1),
    "__half2": ("float16", 2),
    "__nv_bfloat16": ("bfloat16", 1),
    "__nv_bfloat162": ("bfloat16", 2),
    "__nv_fp8_e4m3": ("float8_e4m3fn", 1),
    "__nv_fp8_e5m2": ("float8_e5m2", 1),
    "dim3": ("uint32", 3),
    **{
        f"{stem}{lanes}": (dtype, lanes)
        for stem, dtype in {
            **{"char": "int8", "short": "int16", "int": "int32", "long": "int64", "longlong": "int64"},
            **{"uchar": "uint8", "ushort": "uint16", "uint": "uint32", "ulong": "uint64"},
            **{"ulonglong": "uint64", "float": "float32", "double": "float64"},
        }.items()
        for lanes in (1, 2, 3, 4)
    },
}
KERNEL, DEVICE = "kernel", "device"  # the annotations that stand for CUDA's keywords

_STANDARD_TYPES = {
    **{f"{u}int{bits}_t": f"__{u.upper()}INT{bits}_TYPE__" for u in ("", "u") for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("size_t", "uintptr_t"), "unsigned long"),
    **dict.fromkeys(("ptrdiff_t", "intptr_t", "ssize_t"), "long"),
    **{"uint": "unsigned int", "ushort": "unsigned short", "ulong": "unsigned long"},
}
_CUDA_ALIASES = {
    **{name: f"__{name}" for name in ("half", "half2", "nv_bfloat16", "nv_bfloat162")},
    **{"cuComplex": "float2", "cuFloatComplex": "float2", "cuDoubleComplex": "double2"},
    **dict.fromkeys(
        ("cudaTextureObject_t", "cudaSurfaceObject_t", "CUtexObject", "CUsurfObject"), "unsigned long long"
    ),
}
_MACROS = {
    "NULL": "0",
    "INFINITY": "__builtin_inff()",
    "M_PI": "3.14159265358979323846",
    **{name: f"__{name}__" for name in ("INT_MAX", "FLT_MAX", "FLT_MIN", "FLT_EPSILON", "DBL_MAX")},
}
_C_MACROS = {"bool": "_Bool", "true": "1", "false": "0", "complex": "_Complex", "alignas": "_Alignas"}
# A keyword that stood for nothing would be left out of the span of the declaration that it begins.
_CUDA_KEYWORDS = f"""
#define __CUDACC__ 1
#define __CUDA_ARCH__ 900
#define __CUDACC_VER_MAJOR__ 13
#define CUDART_VERSION 13000
#define __NVCC__ 1
#define __CUDA_RUNTIME_H__
#define __CUDA_RUNTIME_API_H__
#define __DRIVER_TYPES_H__
#define __VECTOR_TYPES_H__
#define __global__ __attribute__((annotate("{KERNEL}")))
#define __device__ __attribute__((annotate("{DEVICE}")))
#define __constant__ __device__
#define __shared__ __device__
#define __managed__ __device__
#define __host__ __attribute__((annotate("other")))
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__ __host__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
#define __launch_bounds__(...) __host__
#define __cluster_dims__(...) __host__
#define __maxnreg__(...) __host__
#define PYBIND11_MODULE(name, module) void workbench_python_module()
"""
_TAG_NAMES = ("integral_constant", "bool_constant", "true_type", "false_type")
_TAGS = """
namespace std {
template <class T, T given> struct integral_constant { static constexpr T value = given; };
template <bool given> using bool_constant = integral_constant<bool, given>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;
}"""


def prelude(names: Collection[str], *, is_cpp: bool, is_cuda: bool) -> str:
    """Declares those of `names` that it knows."""
    macros = _MACROS | ({} if is_cpp else _C_MACROS)
    lines = [f"#define {name} {value}" for name, value in macros.items() if name in names]
    for name in _STANDARD_TYPES.keys() & names:
        lines.append(f"typedef {_STANDARD_TYPES[name]} {name};")
        if is_cpp:
            lines.append(f"namespace std {{ using ::{name}; }} namespace cuda::std {{ using ::{name}; }}")
    aliases = {name: _CUDA_ALIASES[name] for name in _CUDA_ALIASES.keys() & names}
    lines += map(_number_class, NUMBER_CLASSES.keys() & {*names, *aliases.values()})
    lines += [f"typedef {meaning} {name};" for name, meaning in aliases.items()]
    lines += [_CUDA_KEYWORDS] * is_cuda
    lines += [_TAGS] * (is_cuda and any(tag in names for tag in _TAG_NAMES))
    return "\n".join([*lines, ""])


def _number_class(name: str) -> str:
    """Only its size and alignment matter. Those of three lanes are aligned as one lane is."""
    dtype, lanes = NUMBER_CLASSES[name]
    lane = next(bits // 8 for bits in (64, 32, 16, 8) if str(bits) in dtype)
    alignment = lane if lanes == 3 else min(lane * lanes, 16)
    attribute = f"__attribute__((aligned({alignment})))"
    return f"typedef struct {attribute} {name} {{ char bytes[{lane * lanes}]; }} {name};"
