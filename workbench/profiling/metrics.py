"""What is asked of Nsight Compute. Every metric here exists on each GPU from Turing on."""

SECTIONS = ("LaunchStats", "Occupancy", "SourceCounters")

_BUSY = "pct_of_peak_sustained_elapsed"
# Stored profiles use the short names, so those are permanent.
METRICS = {
    "duration_ns": "gpu__time_duration.sum",
    "cycles": "sm__cycles_elapsed.max",
    "active_cycles_mean": "sm__cycles_active.avg",
    "active_cycles_most": "sm__cycles_active.max",
    "issue_pct": f"smsp__issue_active.avg.{_BUSY}",
    "sm_pct": f"sm__throughput.avg.{_BUSY}",
    "tensor_pct": f"sm__pipe_tensor_cycles_active.avg.{_BUSY}",
    "fma_pct": f"sm__pipe_fma_cycles_active.avg.{_BUSY}",
    "alu_pct": f"sm__pipe_alu_cycles_active.avg.{_BUSY}",
    "fp64_pct": f"sm__pipe_fp64_cycles_active.avg.{_BUSY}",
    "special_pct": f"sm__inst_executed_pipe_xu.avg.{_BUSY}",
    "dram_pct": f"gpu__dram_throughput.avg.{_BUSY}",
    "l2_pct": f"lts__throughput.avg.{_BUSY}",
    "l1_pct": f"l1tex__throughput.avg.{_BUSY}",
    "l1_data_pct": f"l1tex__data_pipe_lsu_wavefronts.avg.{_BUSY}",
    "l1_wavefronts": "l1tex__data_pipe_lsu_wavefronts.sum",
    "dram_bytes": "dram__bytes.sum",
    "l2_sectors": "lts__t_sectors_srcunit_tex.sum",
    "l1_hit_pct": "l1tex__t_sector_hit_rate.pct",
    "l2_hit_pct": "lts__t_sector_hit_rate.pct",
    "atomic_unit_mean_pct": f"lts__d_atomic_input_cycles_active.avg.{_BUSY}",
    "atomic_unit_most_pct": f"lts__d_atomic_input_cycles_active.max.{_BUSY}",
}
# These come with the sections.
OF_SECTIONS = {
    "blocks": "launch__grid_size",
    "threads": "launch__block_size",
    "registers": "launch__registers_per_thread",
    "static_shared_bytes": "launch__shared_mem_per_block_static",
    "dynamic_shared_bytes": "launch__shared_mem_per_block_dynamic",
    "multiprocessors": "device__attribute_multiprocessor_count",
    "most_warps": "device__attribute_max_warps_per_multiprocessor",
    "blocks_by_registers": "launch__occupancy_limit_registers",
    "blocks_by_shared": "launch__occupancy_limit_shared_mem",
    "blocks_by_warps": "launch__occupancy_limit_warps",
    "blocks_by_slots": "launch__occupancy_limit_blocks",
    "possible_occupancy_pct": "sm__maximum_warps_per_active_cycle_pct",
    "occupancy_pct": "sm__warps_active.avg.pct_of_peak_sustained_active",
}
