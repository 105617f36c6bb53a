"""Fused attention on Hopper's tensor cores: kernels/cuda/attention/attention_wgmma.cu."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.units import ceil_div
from workbench.engines.base import Function, Launch
from workbench.engines.cuda.tensor_map import TensorMap
from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.lowering.attention import AttentionDescriptor, Operand, attention_of, attention_source
from workbench.solvers.attention.common import AttentionSolver, tensor_core_refusal, tensors_of
from workbench.solvers.attention.schedule import schedule_of
from workbench.solvers.base import InvokeParams, Invoker, Solution
from workbench.space.expressions import Expression
from workbench.space.knobs import Config, covering
from workbench.space.rules import Rule
from workbench.space.space import Space
from workbench.tensors.dtypes import HALVES

_BLOCKS_M = (64, 128, 192)
_BLOCKS_N = tuple(range(32, 257, 16))
_GUESSES = 12
_SMALL_HEADS = 192  # up to this size of Q's and V's heads together, the softmax bounds a step

_BOX = 64  # the elements in a row of the 128-byte swizzle
_BARRIER_BYTES = 256
_QUERY_BYTES = Expression("128 * block_m * head_boxes")
_KEY_AND_VALUE_BYTES = Expression("128 * stages * block_n * (head_boxes + value_boxes)")
_STORE_BOX_BYTES = Expression("128 * block_m")
_SPARE_BYTES = Expression(
    f"shared_memory - {_BARRIER_BYTES} - {_QUERY_BYTES.text} - {_KEY_AND_VALUE_BYTES.text}"
)
_FRAGMENT_REGISTERS = "value_columns // 2 + (2 + overlap) * block_n // 4 + q_in_registers * head_columns // 4"

_RULES = (
    Rule("block_m in (64, 128, 192)", "up to three consumer warpgroups take 64 queries each"),
    Rule("block_n % 16 == 0 and block_n <= 256", "the instruction is up to 256 wide, in steps of 16"),
    Rule("stages >= 2", "one stage is filled while another is read"),
    Rule("not pingpong or block_m > 64", "taking turns needs two warpgroups"),
    Rule(f"{_SPARE_BYTES.text} >= 0", "Q and the stages of K and V must fit in shared memory"),
    Rule(
        f"{_FRAGMENT_REGISTERS} <= (128 if block_m == 192 else 208)",
        "the scores, the weights and the output must fit in a thread's registers",
    ),
)


class CudaAttentionWgmma(AttentionSolver):
    id = "cuda_attention_wgmma"
    engine = "cuda"
    priority = 30

    def refusal(self, problem: Problem, device: Device) -> str | None:
        if reason := super().refusal(problem, device):
            return reason
        if device.capability != 90:
            return "it needs Hopper (sm_90)"
        attention = attention_of(problem)
        for operand, sizes in _tensors(attention):
            if any(size > 1 and not stride for size, stride in zip(sizes, operand.strides, strict=True)):
                return "TMA cannot load a tensor that is broadcast"
        return tensor_core_refusal(attention)

    def space(self, problem: Problem, device: Device) -> Space:
        attention = attention_of(problem)
        widths = _BLOCKS_N if attention.keys < 64 else _BLOCKS_N[2:]
        knobs = [
            self.knob(
                "block_m",
                _BLOCKS_M,
                "Queries of a block's tile",
                choices=covering(_BLOCKS_M, attention.queries),
            ),
            self.knob("block_n", _BLOCKS_N, "Keys of a step", choices=covering(widths, attention.keys)),
            self.knob("stages", (2, 3, 4), "Tiles of K, and of V, in shared memory"),
            self.knob("overlap", (1, 0), "1: a warpgroup's softmax runs while its previous product does"),
            self.knob("pingpong", (1, 0), "1: warpgroups issue their products in turn"),
            self.knob("q_in_registers", (0, 1), "1: Q is read from shared memory once for each tile"),
            self.knob(
                "lazy_rescale",
                (1, 0),
                "1: the output is rescaled only when a maximum grows by much",
                choices=(1,),
            ),
            self.knob("cluster", (1, 2), "Blocks that get K and V by multicast"),
            self.knob("persistent", (1, 0), "1: each SM's block takes many tiles; 0: a block for each tile"),
        ]
        return Space(knobs, _RULES, _constants(attention, device))

    def guess(self, problem: Problem, device: Device, space: Space) -> list[Config]:
        by_tile: dict[tuple[Any, ...], Config] = {}
        for config in space.cheapest(
            lambda **knobs: _cycles(attention_of(problem), device, knobs), len(space)
        ):
            knobs = self.settings(config)
            by_tile.setdefault((knobs["block_m"], knobs["block_n"], knobs["cluster"]), config)
        return list(by_tile.values())[:_GUESSES]

    def solution(self, problem: Problem, device: Device, config: Config) -> Solution:
        attention, knobs = attention_of(problem), self.settings(config)
        constants = _constants(attention, device)
        block_m, block_n, cluster = knobs["block_m"], knobs["block_n"], knobs["cluster"]
        schedule = schedule_of(attention, device, block_m, block_n, cluster)
        clusters = schedule.clusters if knobs.pop("persistent") else schedule.tiles
        layout = _layout(attention, knobs | constants)
        defines = {name.upper(): value for name, value in knobs.items()} | layout
        defines |= {"CLUSTERS": clusters, "SECTION_HEADS": schedule.section_heads}
        defines |= {
            "VALUE_COLUMNS": constants["value_columns"],
            "WGMMA_TYPES": f'"k16.f32.{attention.dtype}.{attention.dtype}"',
        }
        box_rows = (64, block_n // cluster, block_n // cluster, 16)
        *inputs, (_, out) = (
            (operand, _tensor_map(operand, shape, rows))
            for (operand, shape), rows in zip(_tensors(attention), box_rows, strict=True)
        )
        stores_by_tma = layout["STORE_BOXES"] > 0
        geometry: dict[str, Any] = {
            "grid": (cluster * clusters,),
            "block": (128 + 2 * block_m,),
            "shared": layout["BARRIERS_AT"] + _BARRIER_BYTES,
        }

        def factory(kernels: Sequence[Function]) -> Invoker:
            def launches(params: InvokeParams) -> list[Launch]:
                loads = [each.encode(operand.first_element(params.inputs)) for operand, each in inputs]
                store = (
                    out.encode(attention.out.first_element(params.outputs)) if stores_by_tma else bytes(128)
                )
                where = {"stream": params.stream, "dependent_launch": params.dependent_launch, **geometry}
                return [kernels[0].bind(*loads, store, tensors_of(attention, params), **where)]

            return Invoker(launches)

        source = attention_source("cuda/attention/attention_wgmma.cu", "attention_wgmma", attention, defines)
        return Solution([source], factory)


def _constants(attention: AttentionDescriptor, device: Device) -> dict[str, int]:
    return {
        "shared_memory": device.shared_memory,
        "head_boxes": ceil_div(attention.head_dim, _BOX),
        "value_boxes": ceil_div(attention.value_dim, _BOX),
        "head_columns": ceil_div(attention.head_dim, 16) * 16,
        "value_columns": ceil_div(attention.value_dim, 16) * 16,
    }


def _layout(attention: AttentionDescriptor, values: dict[str, int]) -> dict[str, int]:
    """The shared memory that the stages leave goes to staging the output, and then to a second tile of Q."""
    spare, box, queries = (size.value(values) for size in (_SPARE_BYTES, _STORE_BOX_BYTES, _QUERY_BYTES))
    store_boxes = min(spare // box, values["value_boxes"]) if attention.out.dtype in HALVES else 0
    query_stages = 1 + (not values["q_in_registers"] and spare - store_boxes * box >= queries)
    end = query_stages * queries + _KEY_AND_VALUE_BYTES.value(values) + store_boxes * box
    return {"STORE_BOXES": store_boxes, "QUERY_STAGES": query_stages, "BARRIERS_AT": end}


def _tensors(attention: AttentionDescriptor) -> list[tuple[Operand, tuple[int, int, int, int]]]:
    """Q, K, V and the output, each with its shape."""
    by_query = (attention.batch, attention.heads, attention.queries)
    by_key = (attention.batch, attention.kv_heads, attention.keys)
    return [
        (attention.q, (*by_query, attention.head_dim)),
        (attention.k, (*by_key, attention.head_dim)),
        (attention.v, (*by_key, attention.value_dim)),
        (attention.out, (*by_query, attention.value_dim)),
    ]


def _tensor_map(operand: Operand, shape: tuple[int, ...], rows: int) -> TensorMap:
    """An axis of one element has no stride, and gets any that TMA accepts."""
    strides = tuple(stride or _BOX for stride in operand.strides[2::-1])
    return TensorMap(shape[::-1], strides, (_BOX, rows, 1, 1))


def _cycles(attention: AttentionDescriptor, device: Device, knobs: dict[str, Any]) -> np.ndarray:
    """A rough cost model, whose factors were measured on Hopper. Each knob has a value for each config."""
    block_m, block_n, values = knobs["block_m"], knobs["block_n"], knobs | _constants(attention, device)
    tiles = zip(block_m.tolist(), block_n.tolist(), knobs["cluster"].tolist(), strict=True)
    steps = np.array([schedule_of(attention, device, *tile).steps for tile in tiles])
    is_small = attention.head_dim + attention.value_dim <= _SMALL_HEADS
    # One warpgroup alone cannot hide its softmax. Two do so with the overlap, but only for large heads.
    idle_of_two = 0.19 * (1 - knobs["overlap"]) + is_small * (0.11 - 0.05 * knobs["pingpong"])
    idle = np.select([block_m == 64, block_m == 128], [0.5, idle_of_two], 0.05 * (1 - knobs["overlap"]))
    stores_from_registers = _SPARE_BYTES.evaluate(values).values < _STORE_BOX_BYTES.evaluate(values).values
    extras = 0.09 * stores_from_registers + 0.05 * (2 - knobs["persistent"] - knobs["lazy_rescale"])
    extras += 0.01 * (knobs["cluster"] + knobs["pingpong"]) - 0.002 * knobs["stages"]
    extras += (-0.02 if is_small else 0.01) * knobs["q_in_registers"]
    overhead_keys = 20 if is_small else 8  # a step's barriers and row maxima take as long as this many keys
    return steps * block_m * (block_n + overhead_keys) * (1 + idle + extras)
