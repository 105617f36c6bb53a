"""Checks one config of a small, safe kernel in this process, which is far quicker than a sweep."""

import pickle
from dataclasses import replace

import cloudpickle

from workbench.engines.compiling import compile_all
from workbench.engines.registry import open_meter
from workbench.workloads.bench import Slot, Wrong
from workbench.workloads.search_spaces import Request


def verdict(kernel, **config):
    """ "ok", or the message of a wrong result. The workload goes through a pickle, as it does to a worker."""
    request = Request.of(kernel)
    (task,) = request.catalog(device := request.find_device(None)).tasks()
    workload = pickle.loads(cloudpickle.dumps(task.workload.with_expected()))
    meter, config = open_meter(device), task.search_spaces[0].guesses[0] | config
    with meter.engine.active():
        bench = workload.open_bench(meter).for_config(config)
        solution = workload.solver.solution(workload.problem, device, config)
        workspace = Slot(meter, "the workspace", solution.workspace_size, is_written=True)
        params = replace(bench.params, workspace=workspace.pointer)
        invocation = solution.bind(meter.engine, compile_all(solution.kernels, device), params)
        bench.restore()
        workspace.restore()
        meter.engine.run(invocation.launch, meter.stream)
        try:
            bench.check(workspace)
        except Wrong as wrong:
            return str(wrong)
    return "ok"
