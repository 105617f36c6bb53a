"""Tunes whole models, then times each afresh against torch.compile, with both replayed from CUDA graphs.

    python benchmarks/models.py resnet50 vit llama --max-autotune --freezing --loading     # about 10 minutes
    python benchmarks/models.py resnet50 --keep choices --kernels
    python benchmarks/models.py timm_vit convnext mobilenet bert resnet50_nchw --none-alone

The weights are random, and every cache and history starts empty. The first model is tuned alone on the
machine, which gives the cold tuning time. Then the other tunings and the rivals' compiles run side by side,
and take turns on the GPU for their own measurements. Last, each race runs while all else waits.
A model whose choices are already in the --keep folder is not tuned again.
cudnn.benchmark is on, except while loading is timed. It needs torchvision, timm and transformers.
"""

import argparse
import collections
import compileall
import contextlib
import functools
import importlib
import multiprocessing
import os
import tempfile
import threading
import time
from pathlib import Path

import torch

import workbench as wb

RIVALS = {
    "torch.compile": {},
    "max-autotune": {"mode": "max-autotune-no-cudagraphs"},
    "freezing": {"options": {"freezing": True}},  # it folds batchnorm, and the weights may not change after
}
CACHES = ("WORKBENCH_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
KERNELS_SHOWN = 30


def images(model, layout=torch.channels_last):
    form = {"device": "cuda", "dtype": torch.float16, "memory_format": layout}
    return model.to(**form).eval(), {"x": torch.randn(64, 3, 224, 224).to(**form)}


def with_batchnorms(name, layout=torch.channels_last):
    import torchvision

    with torch.device("cuda"):
        model = torchvision.models.get_model(name)
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1
        model(torch.randn(16, 3, 224, 224))  # real statistics keep the activations in f16's range
    return images(model, layout)


def from_timm(name, **options):
    import timm

    return images(timm.create_model(name, **options))


def bert():
    import transformers

    with torch.device("cuda"):
        model = transformers.BertModel(transformers.BertConfig()).half().eval()
        return model, {"input_ids": torch.randint(30000, (32, 128))}


def vit():
    import torchvision

    with torch.device("cuda"):
        model = torchvision.models.vit_b_16()
    torch.nn.init.normal_(model.heads.head.weight, std=0.02)  # it starts as zeros, which would hide any error
    return images(model)


class LastPosition:
    """A KV cache that is full but for the new token."""

    def __init__(self, shape):
        self.keys, self.values = (torch.randn(shape, device="cuda", dtype=torch.bfloat16) for _ in range(2))
        self.position = torch.tensor([shape[2] - 1], device="cuda")

    def update(self, keys, values, *unused):
        return self.keys.index_copy_(2, self.position, keys), self.values.index_copy_(
            2, self.position, values
        )


def llama():
    """One layer of Llama 3 8B, decoding 16 sequences of 2,048 keys."""
    from transformers.models.llama import modeling_llama

    sizes = {
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
    }
    config = modeling_llama.LlamaConfig(**sizes, attn_implementation="sdpa")
    with torch.device("cuda"):
        layer = modeling_llama.LlamaDecoderLayer(config, 0).bfloat16().eval()
        tokens = torch.randn(16, 1, 4096).bfloat16()
        angles = modeling_llama.LlamaRotaryEmbedding(config)(tokens, torch.full((16, 1), 2047))
    cache = LastPosition((16, 8, 2048, 128))
    return layer, {"hidden_states": tokens, "position_embeddings": angles, "past_key_values": cache}


MODELS = {
    "resnet50": functools.partial(with_batchnorms, "resnet50"),
    "vit": vit,
    "llama": llama,
    "resnet50_nchw": functools.partial(with_batchnorms, "resnet50", torch.contiguous_format),
    "mobilenet": functools.partial(with_batchnorms, "mobilenet_v2"),
    "timm_vit": functools.partial(from_timm, "vit_base_patch16_224"),
    "convnext": functools.partial(from_timm, "convnext_tiny", ls_init_value=0.5),  # or its blocks add nothing
    "bert": bert,
}
WITH_EVERY_RIVAL = ("resnet50", "vit")


def captured(model, inputs):
    """A CUDA graph of one call, and its result."""
    for _ in range(2):
        model(**inputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = model(**inputs)
    graph.replay()
    return graph, result if isinstance(result, torch.Tensor) else result[0]


def peak_mib(model, inputs):
    model(**inputs)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    model(**inputs)
    weights = sum(each.nbytes for each in model.parameters())
    return (torch.cuda.max_memory_allocated() - before + weights) / 2**20


def say(options, text):
    print(f"[{time.time() - options.started:3.0f} s] {text}", flush=True)


def gpu():
    from workbench.engines.registry import find_device

    return find_device("cuda")


def share_the_gpu():
    """Inductor then times its candidates between the sweeps' trials, so that neither misleads the other."""
    from torch._inductor.runtime.benchmarking import benchmarker

    from workbench.tuning.workers.locks import timing

    device, unlocked, is_held = gpu(), benchmarker.benchmark_gpu, threading.Event()

    def locked(*args, **kwargs):
        with contextlib.ExitStack() as held:
            if not is_held.is_set():
                held.enter_context(timing(device, threading.Event()))
                is_held.set()
                held.callback(is_held.clear)
            return unlocked(*args, **kwargs)

    benchmarker.benchmark_gpu = locked


def tune(name, options, is_alone=False):
    model, inputs = MODELS[name]()
    stages = set()

    def on_update(stage, record):
        if (
            kind := " ".join(stage.split()[: 1 if stage.startswith(("tuning", "racing")) else 2])
        ) not in stages:
            stages.add(kind)
            say(options, f"{name}: {stage}")

    started, history = time.perf_counter(), options.scratch / name
    seconds = options.seconds if is_alone else options.later_seconds
    tuned = wb.tune_model(model, inputs, seconds, history=history, progress=False, on_update=on_update)
    took = time.perf_counter() - started
    tuned.save(options.keep / f"{name}.json")
    trials, frame = wb.History(history).frame(), tuned.frame
    trials.to_parquet(options.keep / f"{name}-trials.parquet")
    frame["trials"] = frame["problem"].map(trials["problem"].value_counts())
    table = frame[["layer", "operation", "calls", "before_us", "workbench_us", "solver", "trials", "reason"]]
    how = "alone, from cold caches" if is_alone else "beside other work"
    say(options, f"{tuned}\nTuning took {took:.0f} s {how}.\n{table.round(1).to_csv(sep='|', index=False)}")


def rival(label, model, inputs):
    from torch._inductor import config

    compiled = torch.compile(model, **RIVALS[label])
    with config.patch(freezing=label == "freezing"):  # Dynamo reads it too, before the options apply
        compiled(**inputs)
    return compiled


def compile_rival(name, options, label):
    """It fills Inductor's cache."""
    share_the_gpu()
    rival(label, *MODELS[name]())
    (options.scratch / f"{name}-{label}").touch()
    say(options, f"{name}: {label} is compiled")


def loaded(name, options, model):
    return wb.TunedModel.load(options.keep / f"{name}.json", model, history=False).model


def race(name, options):
    from matmul import ROUNDS, median_times

    from workbench.engines.base import Buffer
    from workbench.engines.registry import open_meter
    from workbench.models.tuning.example import Example

    (model, inputs), meter = MODELS[name](), open_meter(gpu())
    expected = Example(model, inputs).results_in_f32[0]
    yield  # until the tunings and compiles are over
    model(**inputs)  # cuDNN picks its kernels now, while the other processes are still tracing
    models = {"tuned": loaded(name, options, model)}
    for label in RIVALS:
        if label == "torch.compile" or (options.scratch / f"{name}-{label}").exists():
            models[label] = rival(label, model, inputs)
    models["eager"] = model
    for each in models.values():
        each(**inputs)
    torch.cuda.synchronize()
    yield  # until the machine is quiet
    peaks = {label: peak_mib(each, inputs) for label, each in models.items()}
    with torch.cuda.stream(torch.cuda.ExternalStream(meter.stream.handle)):
        graphs = {label: captured(each, inputs) for label, each in models.items()}
        times = median_times({label: pair[0].replay for label, pair in graphs.items()}, [Buffer(0, 0)], meter)
    say(options, f"{gpu().name}, PyTorch {torch.__version__}; medians of {ROUNDS}")
    print("| Model | µs | Over tuned | Error against f32 | Peak MiB |\n" + "|---" * 5 + "|")
    for label, (_, result) in graphs.items():
        error = (result.float() - expected).norm() / expected.norm()
        cells = f"{times[label]:.0f} | {times[label] / times['tuned']:.3f} | {error:.1e} | {peaks[label]:.0f}"
        print(f"| {name}, {label} | {cells} |", flush=True)
    for label in ("tuned", "torch.compile") if options.kernels else ():
        print_kernels(f"{name}-{label}", graphs[label][0], options.keep)


def print_kernels(title, graph, folder):
    """A kernel that starts early is charged from the end of the one before it."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        graph.replay()
        torch.cuda.synchronize()
    events = [each for each in profile.events() if each.device_type.name == "CUDA"]
    charged, clock = [], 0
    for each in sorted(events, key=lambda each: each.time_range.end):
        charged.append((each.name[:90], each.time_range.end - max(each.time_range.start, clock)))
        clock = each.time_range.end
    (folder / f"{title}.txt").write_text("".join(f"{us:7.1f} {kernel}\n" for kernel, us in charged))
    totals, calls = collections.Counter(), collections.Counter(kernel for kernel, _ in charged)
    for kernel, us in charged:
        totals[kernel] += us
    print(f"{title}: {len(charged)} kernels, {totals.total():.0f} µs")
    for kernel, us in totals.most_common(KERNELS_SHOWN):
        print(f"{us:8.1f} µs {calls[kernel]:3} × {kernel}", flush=True)


def first_call(name, options, label):
    """With warm caches, in a process that has compiled nothing."""
    torch.backends.cudnn.benchmark = False  # its search would count against torch.compile alone
    model, inputs = MODELS[name]()
    model(**inputs)
    yield
    yield
    started = time.perf_counter()
    (loaded(name, options, model) if label == "tuned" else torch.compile(model))(**inputs)
    torch.cuda.synchronize()
    say(options, f"{name}, {label}: a new process's first call takes {time.perf_counter() - started:.1f} s")


def serve(work, pipe):
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    for _ in work() or ():
        pipe.send(None)
        pipe.recv()
    pipe.send(None)


class Job:
    """A function in a new process. A generator waits at each `yield` until it is told to go on."""

    def __init__(self, function, *arguments):
        context, work = multiprocessing.get_context("fork"), functools.partial(function, *arguments)
        self.name, self.has_failed = f"{function.__name__} of {arguments[0]}", False
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(work, theirs))
        self._process.start()

    def go_on(self):
        if not self.has_failed:
            self._pipe.send(None)

    def wait(self, deadline=float("inf")):
        while not self.has_failed and not self._pipe.poll(0.05):
            if time.time() > deadline or not (self._process.is_alive() or self._pipe.poll()):
                self._fail()
        try:
            self.has_failed or self._pipe.recv()
        except EOFError:
            self._fail()

    def end(self):
        """Its results are out, and PyTorch takes seconds to shut down."""
        self._process.kill()
        self._process.join()

    def _fail(self):
        print(f"{self.name} failed, or ran out of time.", flush=True)
        self.has_failed = True
        self.end()


def run(options):
    first = options.models[0]
    untuned = [name for name in options.models if not (options.keep / f"{name}.json").exists()]
    jobs = []
    if first in untuned and not options.none_alone:
        untuned.remove(first)
        jobs.append(Job(tune, first, options, True))
        jobs[0].wait()
        jobs[0].end()
    deadline = time.time() + options.patience
    slow_rivals = ["max-autotune"] * options.max_autotune + ["freezing"] * options.freezing
    compiles = [
        Job(compile_rival, name, options, label)
        for label in slow_rivals
        for name in options.models
        if name in WITH_EVERY_RIVAL
    ]
    compiles += [
        Job(compile_rival, name, options, "torch.compile") for name in options.models if name not in untuned
    ]
    for start in range(0, len(untuned), options.at_once):
        group = untuned[start : start + options.at_once]
        tunings = [Job(tune, name, options) for name in group]
        compiles += [Job(compile_rival, name, options, "torch.compile") for name in group]
        for job in tunings:
            job.wait(deadline)
            job.end()
        jobs += tunings
    timed = [Job(race, name, options) for name in options.models]
    timed += [
        Job(first_call, first, options, label) for label in ("tuned", "torch.compile") if options.loading
    ]
    for job in compiles:
        job.wait(deadline)
        job.end()
    for job in timed:
        job.wait()
        job.go_on()
    for job in timed:
        job.wait()
    for job in timed:
        job.go_on()
        job.wait()
        job.end()
    return any(job.has_failed for job in jobs + compiles + timed)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", choices=MODELS)
    parser.add_argument("--seconds", type=float, default=150, help="for tuning the first model")
    parser.add_argument("--later-seconds", type=float, default=90, help="for tuning each of the others")
    parser.add_argument("--none-alone", action="store_true", help="tune the first like the others")
    parser.add_argument("--at-once", type=int, default=3, help="how many models are tuned side by side")
    parser.add_argument("--max-autotune", action="store_true", help="race that mode too, on resnet50 and vit")
    parser.add_argument("--freezing", action="store_true", help="likewise for Inductor's freezing")
    parser.add_argument(
        "--patience", type=float, default=900, help="seconds for the work that runs side by side"
    )
    parser.add_argument(
        "--loading", action="store_true", help="time the first model's first call in a new process"
    )
    parser.add_argument("--kernels", action="store_true", help="list where each side's time goes")
    parser.add_argument("--keep", type=Path, help="a folder for the choices and the trials")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        options.started, options.scratch = time.time(), Path(folder)
        options.keep = options.keep or options.scratch
        options.keep.mkdir(parents=True, exist_ok=True)
        os.environ |= {name: f"{folder}/{name}" for name in CACHES} | {"CUDA_CACHE_DISABLE": "1"}
        # Every job is forked from here, so the libraries are imported once, and must leave CUDA alone.
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
        importlib.import_module("torchvision")
        compileall.compile_dir(Path(wb.__file__).parent, quiet=1)  # as installing it would have
        raise SystemExit(run(options))


if __name__ == "__main__":
    main()
