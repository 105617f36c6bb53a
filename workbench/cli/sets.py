"""`workbench matmul` and `workbench collect`, with synthdnn's flags, and `workbench attention`."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

BatchFileOption = Annotated[
    str | None, typer.Option("--batch-file", "-b", metavar="FILE", help="Default: standard output.")
]
ResumeRunOption = Annotated[
    str | None, typer.Option(metavar="RUN", help="Continue this run: an id, a label or latest.")
]


def matmul(
    batch_file: BatchFileOption = None,
    types: Annotated[
        str, typer.Option("--types", "-t", help="Patterns such as *f16, *:[su]4:%0 or f32:f32:f32(tf32).")
    ] = "*",
    layouts: Annotated[
        str, typer.Option("--layouts", "-l", help="all, or a list of stag:wtag:dtag.")
    ] = "all",
    iter_mode: Annotated[str, typer.Option("--iter-mode", "-m", help="zip or product.")] = "zip",
    region: Annotated[
        str | None,
        typer.Option(
            "--region",
            "-r",
            help="(min):(max):(align), each [batch,]m,n,k. Default: (1,1,1,1):(8,8192,8192,8192):(1,1,1,1).",
        ),
    ] = None,
    samples: Annotated[
        int, typer.Option("--samples", "-s", help="Problems; in a product, for each layout and type.")
    ] = 1000,
    seed: Annotated[int | None, typer.Option(help="Draws another set. Default: synthdnn's shapes.")] = None,
) -> None:
    """Generate a benchdnn batch file of random matmuls, the same on every run."""
    from workbench.problems.generator import DEFAULT_REGION, batch_text

    text = batch_text(types, layouts, iter_mode, DEFAULT_REGION if region is None else region, samples, seed)
    _deliver(text, batch_file)


def attention(
    batch_file: BatchFileOption = None,
    types: Annotated[str, typer.Option("--types", "-t", help="Of f32, f16 and bf16.")] = "bf16",
    layouts: Annotated[str, typer.Option("--layouts", "-l", help="Of bhsd, bshd and sbhd.")] = "bshd",
    head_sizes: Annotated[str, typer.Option(help="Each from 1 to 256.")] = "64,128",
    groups: Annotated[str, typer.Option(help="Query heads for each KV head.")] = "1,4",
    causal: Annotated[str, typer.Option(help="Of false, top_left and bottom_right.")] = "false,bottom_right",
    region: Annotated[
        str | None,
        typer.Option(
            "--region",
            "-r",
            help="(min):(max):(align), each batch,KV heads,queries and then any keys. "
            "Default: (1,1,128):(8,8,8192):(1,1,1).",
        ),
    ] = None,
    samples: Annotated[int, typer.Option("--samples", "-s", help="Problems.")] = 100,
    seed: Annotated[int, typer.Option(help="Draws another set.")] = 0,
) -> None:
    """Generate a batch file of random attention problems, the same on every run."""
    from workbench.problems.attention_generator import DEFAULT_REGION, attention_text

    lists = {"types": types, "layouts": layouts, "head_sizes": head_sizes, "groups": groups, "causal": causal}
    _deliver(attention_text(DEFAULT_REGION if region is None else region, samples, seed, **lists), batch_file)


def _deliver(text: str, batch_file: str | None) -> None:
    from workbench.problems.generator import write_batch

    if batch_file is None:
        sys.stdout.write(text)
        return
    print(f"workbench: generating batch file: {batch_file}", flush=True)
    write_batch(batch_file, text)
    print("workbench: generation complete")


def collect(
    batch_file: Annotated[str, typer.Option("--batch-file", "-b", metavar="FILE", help="The problem set.")],
    benchdnn: Annotated[
        str | None, typer.Argument(help="A benchdnn executable, to run in place of our solvers.")
    ] = None,
    engine: Annotated[str, typer.Option(help="cpu or gpu.")] = "cpu",
    device: Annotated[int | None, typer.Option(help="The GPU's index.")] = None,
    impl: Annotated[
        str | None, typer.Option(metavar="A[,B...]", help="Only solvers whose id contains one of these.")
    ] = None,
    skip_impl: Annotated[
        str | None, typer.Option(metavar="A[,B...]", help="No solver whose id contains one of these.")
    ] = None,
    kind: Annotated[
        str, typer.Option("--collect", help="corr, or perf, which also prints sample records.")
    ] = "corr",
    name: Annotated[str, typer.Option("--name", "-n", help="Names the records, and labels the run.")] = "",
    tune: Annotated[bool, typer.Option("--tune", help="Sweep each problem.")] = False,
    budget: Annotated[int | None, typer.Option(help="Configs for each sweep. Default: 100.")] = None,
    timeout: Annotated[
        float | None, typer.Option(help="Seconds for one compile or one trial. Default: 60.")
    ] = None,
    baseline: Annotated[bool, typer.Option("--baseline", help="Time the vendor library too.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the last such run.")] = False,
    resume_run: ResumeRunOption = None,
    history: Annotated[str | None, typer.Option(metavar="FOLDER", help="Where the rows go.")] = None,
) -> None:
    """Check and time every problem of a set.

    Exits 1 if a problem failed, and 130 after Ctrl-C. A problem that cannot be run is skipped.
    """
    from workbench.batches import collecting

    result = collecting.collect(
        Path(batch_file),
        engine=engine,
        device=device,
        impl=impl,
        skip_impl=skip_impl,
        collect=kind,
        name=name,
        tune=tune,
        budget=budget,
        timeout=timeout,
        baseline=baseline,
        resume=resume if resume_run is None else resume_run,
        history=history,
        benchdnn=benchdnn,
        progress=sys.stderr.isatty(),
        on_line=partial(print, flush=True),
    )
    stopped = "Stopped early. The same command with --resume continues." if result.interrupted else None
    for line in filter(None, [*result.notes, result.error, stopped, f"The history is in {result.folder}"]):
        print(f"workbench: {line}", file=sys.stderr)
    raise typer.Exit(130 if result.interrupted else 1 if result.has_failed else 0)
