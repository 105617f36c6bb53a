"""Which dtypes the tensor cores multiply, and how their instructions name them."""

from workbench.lowering.descriptor import GemmDescriptor
from workbench.lowering.indexing import Access
from workbench.tensors.dtypes import FP8, HALVES, NIBBLES, promote

TURING, AMPERE, HOPPER = 75, 80, 90
# Where mma.sync multiplies fp8 itself. Hopper and sm_100 accept the instruction, but convert to f16 for it.
MMA_HAS_FP8 = (89, 120, 121)
_IN_PTX = {"f32": "tf32", "f8_e5m2": "e5m2", "f8_e4m3": "e4m3", "s4": "s8", "u4": "u8"}


def operand_dtypes(gemm: GemmDescriptor, capability: int) -> tuple[str, str] | None:
    """What the operands have to be converted to. None if no conversion would keep the result's meaning."""
    a, b = gemm.operands[0].dtype, gemm.b_values
    natural = promote([a, b])
    if "s32" in (a, b) or gemm.accumulator == "f64":
        return None
    if gemm.accumulator == "s32":
        if not gemm.zeros:
            return a, b
        fits = b in NIBBLES and isinstance(gemm.zeros, Access) and gemm.zeros.dtype in NIBBLES
        return (a, "s8") if fits else None
    if a in FP8 and b in FP8 and not gemm.dequantises:
        return (a, b) if capability in (HOPPER, *MMA_HAS_FP8) else ("f16", "f16")
    common = natural if natural in HALVES and not (gemm.scales or gemm.zeros) else gemm.fpmath
    if capability < AMPERE and common != "f16":
        return None
    return None if common is None else ("f32", "f32") if common == "tf32" else (common, common)


def refusal(gemm: GemmDescriptor, *, has_fp8: bool, capability: int = AMPERE) -> str | None:
    """Why a kernel that loads its operands without converting them cannot take this GEMM."""
    a, b = (operand.dtype for operand in gemm.operands)
    if gemm.packed_b:
        return "the weights would first have to be unpacked"
    wanted = operand_dtypes(gemm, HOPPER if has_fp8 else min(capability, AMPERE))
    if wanted is None and operand_dtypes(gemm, AMPERE):
        return "Turing's tensor cores multiply only f16 and 8-bit integers"
    if wanted is None:
        return f"its tensor cores cannot multiply {a} by {b}" + " unless fpmath allows it" * (
            promote([a, b]) == "f32"
        )
    if wanted != (a, b) or gemm.dequantises:
        return f"the operands would first have to be converted to {wanted[0]} and {wanted[1]}"
    if gemm.k == 0:
        return "K is 0"
    for index, operand in enumerate(gemm.operands):
        if not operand.is_vectorisable(gemm.lines(index)):
            lines = "channels are not last, or" if gemm.pixel_axis else "rows are"
            return (
                f"it copies 16 bytes at a time, and input {operand.name[1:]}'s {lines} not multiples of that"
            )
        if gemm.varying in gemm.lines(index):
            return f"input {operand.name[1:]} has a size that varies, so it must be contiguous along K"
        if a not in HALVES and not gemm.is_k_major(index):
            return f"input {operand.name[1:]} is {operand.dtype}, so it must be contiguous along K"
    return None


def promotes(gemm: GemmDescriptor) -> bool:
    """Whether fp8 products, whose sums the tensor cores keep to about 14 bits, are added up in f32."""
    return gemm.operands[0].dtype in FP8 and gemm.fpmath != "any"


def instruction_types(gemm: GemmDescriptor, alt: bool) -> str:
    """The types of the accumulator, A and B, as an instruction's name spells them."""
    operands = ("bf16" if alt else _IN_PTX.get(operand.dtype, operand.dtype) for operand in gemm.operands)
    return ".".join([gemm.accumulator, *operands])


def mma_defines(types: str, itemsize: int) -> dict[str, str]:
    """The defines from which mma.cuh spells its instruction."""
    return {"MMA_SHAPE": f'"m16n8k{32 // itemsize}"', "MMA_TYPES": f'"{types}.{types.partition(".")[0]}"'}
