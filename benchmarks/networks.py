"""Convolution and batchnorm layers against cuDNN and PyTorch, on a GPU.

    python benchmarks/networks.py HISTORY --inputs oneDNN/tests/benchdnn/inputs [--suites forward,depthwise]
    python benchmarks/networks.py HISTORY > docs/performance-networks.md

With --inputs it tunes each layer into the history. It then prints the page, from the history alone.
The times are those of each sweep's re-timing, which times the leaders and the library afresh, in turns.
"""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import workbench as wb
from workbench.engines.registry import find_device
from workbench.solvers.baselines.labels import baseline_label
from workbench.tuning.search.options import Options
from workbench.tuning.sweep import Sweeper
from workbench.workloads.search_spaces import Request

CONV = "--conv --dt=f16 --stag=axb --wtag=axb --dtag=axb"
RESNET = "--batch={inputs}/conv/shapes_resnet_50"
BNORM = "--bnorm --dt=f16 --tag=axb --flags=CH"
AWKWARD = (
    *("mb8ic832ih7oc384kh1ph0", "mb64ic1024ih14oc512kh1ph0", "mb32ic1280ih8oc448kh1ph0"),
    *("mb32ic128ih57oc128oh29kh3sh2ph1", "mb32ic288ih35oc384oh17kh3sh2ph0", "mb16ic192ih17oc320oh8kh3sh2ph0"),
)
# ResNeXt-50 32x4d's 3x3 layers at batch 50, as channels, the output's size, the stride and a count.
RESNEXT = (
    (128, 56, 1, 3),
    (256, 28, 2, 1),
    (256, 28, 1, 3),
    (512, 14, 2, 1),
    (512, 14, 1, 5),
    (1024, 7, 2, 1),
    (1024, 7, 1, 2),
)
GROUPED = " ".join(
    f'g32mb50ic{c}ih{size * stride}oc{c}oh{size}kh3sh{stride}ph1n"{c}_channels_stride_{stride}*{count}"'
    for c, size, stride, count in RESNEXT
)


def in_each_direction(suite, title, shapes):
    return {
        suite: (f"{title}, forward", f"{CONV} --dir=FWD_D {shapes}"),
        f"{suite}-data": (f"{title}, backward data", f"{CONV} --dir=BWD_D {shapes}"),
        f"{suite}-weights": (f"{title}, backward weights", f"{CONV} --dir=BWD_W {shapes}"),
    }


# Each suite's title, and its problems as benchdnn's options.
SUITES = {
    "forward": ("ResNet-50, forward", f"{CONV} --dir=FWD_D {RESNET}"),
    "data": ("ResNet-50, backward data", f"{CONV} --dir=BWD_D {RESNET}"),
    "weights": ("ResNet-50, backward weights", f"{CONV} --dir=BWD_W {RESNET}"),
    "fused": (
        "ResNet-50, forward + bias + ReLU",
        f"{CONV} --dir=FWD_D --bia-dt=f16 --attr-post-ops=relu {RESNET}",
    ),
    **in_each_direction(
        "awkward",
        "1×1 on small images, and 3×3 of stride 2 on odd sizes",
        " ".join(f'{shape}n"{shape}"' for shape in AWKWARD),
    ),
    **in_each_direction("grouped", "ResNeXt-50's grouped layers", GROUPED),
    "depthwise": (
        "MobileNet's depthwise layers at batch 64, forward",
        f"{CONV} --dir=FWD_D --mb=64 --batch={{inputs}}/conv/shapes_mobilenet_dw",
    ),
    "training": (
        "ResNet-50, batchnorm training",
        f"{BNORM} --dir=FWD_D --batch={{inputs}}/bnorm/shapes_resnet_50",
    ),
    "backward": (
        "ResNet-50, batchnorm backward",
        f"{BNORM} --dir=BWD_DW --batch={{inputs}}/bnorm/shapes_resnet_50",
    ),
}
STREAMED = (64, 256, 56, 56)  # 103 MB in f16
LIMITED = f'{CONV} --dir=BWD_W mb50ic128ih28oc128kh3ph1n"3x3_backward_weights"'
LIMIT, LIMITS_MIB = "global.workspace_size_limit", (0, 2, 4, 8, 96)


def streaming_graphs():
    def normalise(g, x):
        return g.batchnorm_inference(
            x, *(g.tensor(name, x.shape[1:2]) for name in ("mean", "var", "scale", "bias"))
        )

    chains = {
        "copy": ("nhwc", lambda g, x: x),
        "batchnorm inference, NHWC": ("nhwc", normalise),
        "batchnorm inference, NCHW": ("nchw", normalise),
        "batchnorm inference + ReLU, NHWC": ("nhwc", lambda g, x: g.relu(normalise(g, x))),
        "add + ReLU": ("nhwc", lambda g, x: g.relu(x + g.tensor("skip", STREAMED, "f16", layout="nhwc"))),
        "bias + GELU": ("nhwc", lambda g, x: g.gelu_tanh(x + g.tensor("bias", (STREAMED[1], 1, 1), "f16"))),
    }
    for name, (layout, build) in chains.items():
        g = wb.Graph(name)
        g.output("y", build(g, g.tensor("x", STREAMED, "f16", layout=layout)))
        yield name, 1, g


def layers(suite, inputs):
    if suite == "streaming":
        return list(streaming_graphs())
    text = LIMITED if suite == "workspace" else SUITES[suite][1].format(inputs=inputs)
    return [(item.name, item.weight, item.graph) for item in wb.read_problems(text)]


def studies(suite, inputs, device, every_solver):
    """Each as its name, its weight and its task, which has the solvers that take part."""
    for name, weight, graph in layers(suite, inputs):
        catalog, named = Request.of(graph, "cuda").catalog(device), f"{suite}/{name.rpartition(':')[2]}"
        for knobs in [{LIMIT: mib << 20} for mib in LIMITS_MIB] if suite == "workspace" else [None]:
            (task,) = catalog.tasks(catalog.check(knobs))
            yield (
                named,
                weight,
                task if every_solver or knobs else replace(task, search_spaces=task.search_spaces[:1]),
            )


def measure(history, inputs, suites, budget, every_solver):
    options = Options.checked(budget=budget, reuse=False)
    with Sweeper(options, history, label="networks", progress=False) as sweeper:
        sweeper.folder = None  # no layer takes hints from the others' rows
        for suite in suites:
            for name, weight, task in studies(suite, inputs, find_device("cuda"), every_solver):
                sweeper.add(task, problem_name=name, weight=weight)
        failed = sweeper.run().frame.query("status != 'ok'")
    for row in failed.itertuples():
        print(row.problem_name, row.status, row.solver, row.config, row.message, file=sys.stderr)


def winners(frame, suite):
    """For each layer's newest sweep: our best row, with the library's time beside it."""
    rows = frame[frame.problem_name.str.startswith(f"{suite}/") & (frame.status == "ok")]
    rows = rows[rows.run_id == rows.groupby("problem_name").run_id.transform("last")]
    ours = rows[~rows.is_baseline]
    best = ours.loc[ours.groupby("problem_name", sort=False).time_us.idxmin()].set_index("problem_name")
    theirs = rows[rows.is_baseline].set_index("problem_name")
    best["theirs"], best["against"] = (
        theirs.time_us,
        pd.Series(map(baseline_label, theirs.to_dict("records")), theirs.index),
    )
    best["untuned"] = rows[rows.is_default].set_index("problem_name").time_us
    return best.rename(index=lambda name: name.partition("/")[2])


def total(best, column):
    return (best.weight * best[column]).sum()


def print_page(frame):
    found = {suite: best for suite in SUITES if len(best := winners(frame, suite))}
    first = next(iter(found.values())).iloc[0]
    print("# Performance: convolution and batchnorm\n")
    print(
        f"`benchmarks/networks.py` wrote this page from sweeps on an {first.device}, with {first.compiler}."
    )
    print("[Performance](performance.md#convolution-and-batchnorm) has the method and what a ratio is.\n")
    print("| Work | Against | Ours, µs | Theirs, µs | Ratio of totals | Geometric mean | Untuned total |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for suite, best in found.items():
        ours, theirs, untuned = (total(best, column) for column in ("time_us", "theirs", "untuned"))
        mean = np.exp(np.log(best.theirs / best.time_us).mean())
        figures = f"{ours:.0f} | {theirs:.0f} | {theirs / ours:.2f} | {mean:.2f} | {theirs / untuned:.2f}"
        print(f"| {SUITES[suite][0]} | {'; '.join(best.against.unique())} | {figures} |")
    if len(best := winners(frame, "streaming")):
        rates = best["bytes"] / best.time_us / 1e6
        copying = best["bytes"]["copy"] / min(best.theirs["copy"], best.time_us["copy"]) / 1e6
        print(
            f"\n## Streaming\n\nOn {'×'.join(map(str, STREAMED))} in f16. A copy moves {copying:.2f} TB/s.\n"
        )
        print("| Chain | Against | Ours, µs | Theirs, µs | TB/s | Share of a copy's rate |")
        print("|---|---|--:|--:|--:|--:|")
        for name, row in best.drop("copy").iterrows():
            times = f"{row.against} | {row.time_us:.1f} | {row.theirs:.1f}"
            print(f"| {name} | {times} | {rates[name]:.2f} | {rates[name] / copying:.0%} |")
    for suite, best in found.items():
        print(f"\n## {SUITES[suite][0]}\n\n| Layer | Count | Ours, µs | Theirs, µs | Ratio | Winner |")
        print("|---|--:|--:|--:|--:|---|")
        for name, row in best.iterrows():
            knobs = " ".join(
                f"{id.partition('.')[2]}={value}" for id, value in json.loads(row.config).items()
            )
            times = f"{row.time_us:.1f} | {row.theirs:.1f} | {row.theirs / row.time_us:.2f}"
            print(f"| {name} | {row.weight:g} | {times} | `{row.solver}` {knobs} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("history")
    parser.add_argument("--inputs", type=Path, help="benchdnn's folder of batch files")
    parser.add_argument("--suites", default=",".join([*SUITES, "streaming", "workspace"]))
    parser.add_argument("--budget", type=int)
    parser.add_argument("--every-solver", action="store_true", help="not only each layer's first choice")
    options = parser.parse_args()
    if options.inputs:
        suites = options.suites.split(",")
        measure(options.history, options.inputs.resolve(), suites, options.budget, options.every_solver)
    print_page(wb.History(options.history).frame().query("label == 'networks'"))


if __name__ == "__main__":
    main()
