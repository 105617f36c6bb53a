"""Every matmul suite against cuBLAS, by matmul.py's method, and the page that publishes the figures.

    python benchmarks/matmul_suites.py FIGURES --shapes matmul.batch --inputs oneDNN/tests/benchdnn/inputs
    python benchmarks/matmul_suites.py FIGURES > docs/performance-matmul.md

With --shapes it measures whatever the file FIGURES still lacks, so a run can be stopped and continued.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from matmul import measure

import workbench as wb
from workbench.engines.peaks import PUBLISHED
from workbench.engines.registry import find_device, open_meter
from workbench.graph.fusion import problems_of
from workbench.ops.matmul import MatmulAttributes

LINEAR, CUBE = "--dt=bf16 --stag=ab --wtag=ba --dtag=ab", "4096x4096:4096x4096"
SUITES = {
    "Shapes": "--batch={shapes}",
    "With bias and GELU": f"{LINEAR} --bia-dt=bf16 --attr-post-ops=gelu_tanh {{descriptors}}",
    "BERT": "--batch={inputs}/matmul/harness_matmul_bert_inf_lb_bfloat16",
    "Llama 3 8B": "--dt=bf16 --batch={inputs}/matmul/shapes_llama3_8b",
    "Awkward sizes": f"{LINEAR} 1536x1536:1536x1536 3000x3000:3000x3000 6200x6200:6200x6200 "
    "64x8192:8192x8192 300x5120:5120x13824 16384x256:256x16384 777x2048:2048x50257",
    "Unaligned rows": f"{LINEAR} 4095x4099:4099x4097",
    "4-bit weights in groups of 128": "--dt=bf16:s4:bf16 --wtag=ba --attr-fpmath=bf16:true "
    "--attr-scales=wei:per_ocic:bf16:128x1 1x4096:4096x14336 16x4096:4096x14336 "
    "24x5120:5120x13824 64x5120:5120x13824 128x5120:5120x13824 512x5120:5120x13824",
    "Other types": f"--wtag=ba --dt=f8_e4m3,f8_e4m3:f8_e4m3:bf16,s8:s8:s32 {CUBE} "
    f"--dt=bf16:bf16:f32 --wtag=abc 64x1024x64:64x64x1024 "
    f"--wtag=ba --dt=f32 {CUBE} --attr-fpmath=tf32 {CUBE}",
    "fp8 with scales for each row and column": "--dt=f8_e4m3:f8_e4m3:bf16 --wtag=ba "
    f"--attr-scales=src:per_dim_0+wei:per_oc {CUBE} 128x4096:4096x14336",
    "Random shapes": f"{LINEAR} {{random}}",
}


def problems(suite, shapes, inputs):
    descriptors = " ".join(each.text.split()[-1] for each in wb.read_problems(shapes))
    sizes = 16 * np.exp2(np.random.default_rng(0).uniform(0, 9, (12, 3))).astype(int)
    random = " ".join(f"{m}x{k}:{k}x{n}" for m, n, k in sizes)
    text = SUITES[suite].format(shapes=shapes, inputs=inputs, descriptors=descriptors, random=random)
    return wb.read_problems(text)


def measure_missing(path, figures, options):
    device = find_device("cuda")
    meter = open_meter(device)
    if figures.setdefault("device", device.name) != device.name:
        raise SystemExit(f"{path} is of an {figures['device']}, and this is an {device.name}.")
    figures["compiler"] = device.compiler
    for suite in options.suites or SUITES:
        done = figures.setdefault("suites", {}).setdefault(suite, [])
        for item in problems(suite, options.shapes.resolve(), options.inputs.resolve())[len(done) :]:
            (problem,) = problems_of(item.graph)
            work = {"flops": problem.flops, "bytes": problem.traffic, "weight": item.weight}
            mode = (
                "tf32" if MatmulAttributes(*problem.attributes).fpmath == "tf32" else problem.inputs[0].dtype
            )
            done.append(measure(item.graph, meter, options.history, label=suite) | work | {"mode": mode})
            path.write_text(json.dumps(figures, indent=1))


def geometric_mean(values):
    return np.exp(np.mean(np.log(list(values))))


def vendors_of(rows):
    return list(dict.fromkeys(name for row in rows for name in row["vendors"]))


def print_summary(suites):
    print("| Suite | Against | Geometric mean | Weighted total | Least | Untuned | Longest tuning, s |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for suite, rows in suites.items():
        for vendor in vendors_of(rows):
            paired = [row for row in rows if vendor in row["vendors"]]
            ratios = [row["vendors"][vendor] / row["tuned"] for row in paired]
            total = np.average(ratios, weights=[row["weight"] * row["tuned"] for row in paired])
            untuned = geometric_mean(row["untuned_share"] for row in paired)
            figures = f"{geometric_mean(ratios):.2f} | {total:.2f} | {min(ratios):.2f} | {untuned:.2f}"
            print(f"| {suite} | {vendor} | {figures} | {max(row['tuning_s'] for row in paired):.1f} |")


def print_suite(rows, peaks):
    print(f"Theirs are, in order: {'; '.join(vendors_of(rows))}.")
    print("\n| Problem | Count | Ours, µs | Theirs, µs | Ratio | Of the roofline | Winner |")
    print("|---|--:|--:|--:|--:|--:|---|")
    for row in rows:
        name = " ".join(row["problem"].split()[1:4]) + " in tf32" * (row["mode"] == "tf32")
        floor = 1e6 * max(row["flops"] / peaks.flops[row["mode"]], row["bytes"] / peaks.bandwidth)
        theirs = ", ".join(f"{each:.1f}" for each in row["vendors"].values())
        ratios = ", ".join(f"{each / row['tuned']:.2f}" for each in row["vendors"].values())
        figures = f"{row['tuned']:.1f} | {theirs} | {ratios} | {floor / row['tuned']:.0%}"
        print(f"| `{name}` | {row['weight']:g} | {figures} | {row['winner']} |")


def print_page(figures):
    suites = {suite: rows for suite in SUITES if (rows := figures["suites"].get(suite))}
    print("# Performance: matmul\n")
    card = f"{figures['device']} with {figures['compiler']}"
    print(f"`benchmarks/matmul_suites.py` wrote this page, on an {card}.")
    print("[Performance](performance.md#matmul) has the method, and what each column means.\n")
    print_summary(suites)
    for suite, rows in suites.items():
        print(f"\n## {suite}\n")
        print_suite(rows, PUBLISHED[figures["device"]])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("figures", type=Path, help="a JSON file")
    parser.add_argument("--shapes", type=Path, help="the batch file of the first two suites")
    parser.add_argument("--inputs", type=Path, help="benchdnn's folder of batch files")
    parser.add_argument("--suites", nargs="+", choices=SUITES, metavar="TITLE", help="measure only these")
    parser.add_argument("--history", help="a folder to keep the sweeps in")
    options = parser.parse_args()
    figures = json.loads(options.figures.read_text()) if options.figures.exists() else {}
    if options.shapes and options.inputs:
        measure_missing(options.figures, figures, options)
    elif options.shapes or options.inputs or not figures:
        parser.error("measuring takes both --shapes and --inputs")
    print_page(figures)


if __name__ == "__main__":
    main()
