"""The suite that `workbench qualify` runs: matmuls of each kind and type, and a convolution's directions."""

from workbench.engines.device import Device
from workbench.problems.listed import ListedProblem
from workbench.problems.reading import read_problems
from workbench.solvers.gemm.tensor_cores import AMPERE

# M, K and N. The weights are stored as in torch.nn.Linear.
_SHAPES = {
    "square:1k": (1024, 1024, 1024),
    "square:2k": (2048, 2048, 2048),
    "square:4k": (4096, 4096, 4096),
    "square:8k": (8192, 8192, 8192),
    "prefill:up": (4096, 4096, 14336),
    "prefill:down": (4096, 14336, 4096),
    "encoder:ffn": (512, 768, 3072),
    "decode:batch128": (128, 4096, 4096),
    "decode:batch16": (16, 4096, 14336),
    "decode:batch1": (1, 4096, 4096),
    "ragged": (1000, 1000, 1000),
    "deep": (256, 32768, 256),
}
_CUBE, _LAYER = "2048x2048:2048x2048", "mb32ic128ih28oc128kh3ph1"


def suite_for(device: Device) -> list[ListedProblem]:
    """Its 16-bit matmuls are in bf16, or in f16 where the tensor cores have no bf16."""
    has_bf16 = device.capability >= AMPERE
    half = "bf16" if has_bf16 else "f16"
    matmuls = {name: f"--dt={half} --wtag=ba {m}x{k}:{k}x{n}" for name, (m, k, n) in _SHAPES.items()} | {
        "row-major": f"--dt={half} --wtag=ab {_CUBE}",
        "bias-gelu": f"--dt={half} --wtag=ba --bia-dt={half} --attr-post-ops=gelu_tanh {_CUBE}",
        "int8": f"--dt=s8:s8:s32 --wtag=ba {_CUBE}",
        "fp8": f"--dt=f8_e4m3:f8_e4m3:{half} --wtag=ba {_CUBE}",
    }
    if has_bf16:  # tf32 came with it
        matmuls["tf32"] = f"--dt=f32 --attr-fpmath=tf32 --wtag=ba {_CUBE}"
    lines = [f'--matmul --reset --stag=ab --dtag=ab {text}_n"{name}"' for name, text in matmuls.items()]
    lines += [
        f'--conv --reset --dir={direction} --dt=f16 --stag=axb --wtag=axb --dtag=axb {_LAYER}n"conv:{name}"'
        for name, direction in (("forward", "FWD_D"), ("data", "BWD_D"), ("weights", "BWD_W"))
    ]
    return read_problems("\n".join(lines))
