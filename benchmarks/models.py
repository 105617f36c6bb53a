"""Tunes whole models, then times each afresh against torch.compile, with both replayed from CUDA graphs.

    python benchmarks/models.py resnet50 vit llama     # about 3 minutes each
    python benchmarks/models.py resnet50 --max-autotune

The weights are random. Each model is tuned in an empty history. Point WORKBENCH_CACHE and
TORCHINDUCTOR_CACHE_DIR at empty folders, and set CUDA_CACHE_DISABLE=1, to make the tuning time a cold one.
It needs torchvision and transformers.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from matmul import ROUNDS, median_times

import workbench as wb
from workbench.engines.base import Buffer
from workbench.engines.registry import find_device, open_meter


def images(model):
    form = {"device": "cuda", "dtype": torch.float16, "memory_format": torch.channels_last}
    return model.to(**form).eval(), {"x": torch.randn(64, 3, 224, 224).to(**form)}


def resnet50():
    import torchvision

    model = torchvision.models.resnet50().cuda()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        model(
            torch.randn(16, 3, 224, 224, device="cuda")
        )  # real statistics keep the activations in f16's range
    return images(model)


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


MODELS = {"resnet50": resnet50, "vit": vit, "llama": llama}


def captured(model, inputs):
    """A CUDA graph of one call, and its result."""
    for _ in range(2):
        model(**inputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = model(**inputs)
    graph.replay()
    return graph, result


def peak_mib(model, inputs):
    model(**inputs)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    model(**inputs)
    weights = sum(each.nbytes for each in model.parameters())
    return (torch.cuda.max_memory_allocated() - before + weights) / 2**20


def first_call_seconds(name, choices):
    """In a new process, with warm caches. `choices` is a file, or empty for torch.compile alone."""
    command = [sys.executable, __file__, name, "--first-call", str(choices)]
    return min(float(subprocess.check_output(command).split()[-1]) for _ in range(2))


def measure(name, options, meter):
    model, inputs = MODELS[name]()
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        tuned = wb.tune_model(model, inputs, options.seconds, history=folder, progress=False)
        print(f"\n{tuned}\nTuning took {time.perf_counter() - started:.0f} s.")
        print(tuned.frame.drop(columns=["layers", "problem", "config"]).round(2).to_string(), flush=True)
        if options.keep:
            tuned.save(options.keep / f"{name}.json")
        models = {"tuned": tuned.model, "torch.compile": torch.compile(model), "eager": model}
        if options.max_autotune:
            models["max-autotune"] = torch.compile(model, mode="max-autotune-no-cudagraphs")
        with torch.cuda.stream(torch.cuda.ExternalStream(meter.stream.handle)):
            graphs = {label: captured(each, inputs) for label, each in models.items()}
            times = median_times(
                {label: graph.replay for label, (graph, _) in graphs.items()}, [Buffer(0, 0)], meter
            )
        expected = graphs["eager"][1].float()
        print("| Model | µs | Over tuned | Error | Peak MiB |\n" + "|---" * 5 + "|")
        for label, (_, result) in graphs.items():
            error = (result.float() - expected).norm() / expected.norm()
            cells = [f"{times[label]:.0f}", f"{times[label] / times['tuned']:.3f}", f"{error:.1e}"]
            print(
                f"| {name}, {label} |",
                " | ".join(cells),
                f"| {peak_mib(models[label], inputs):.0f} |",
                flush=True,
            )
        if options.loading:
            tuned.save(choices := Path(folder) / "choices.json")
            ours, theirs = first_call_seconds(name, choices), first_call_seconds(name, "")
            print(f"A new process's first call: {ours:.1f} s tuned, {theirs:.1f} s by torch.compile.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", choices=MODELS)
    parser.add_argument("--seconds", type=float, default=150)
    parser.add_argument("--max-autotune", action="store_true", help="race that mode too")
    parser.add_argument("--loading", action="store_true", help="time the first call in a new process")
    parser.add_argument("--keep", type=Path, help="a folder for the choices")
    parser.add_argument("--first-call", help=argparse.SUPPRESS)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    if options.first_call is not None:
        model, inputs = MODELS[options.models[0]]()
        started, path = time.perf_counter(), options.first_call
        (wb.TunedModel.load(path, model, history=False).model if path else torch.compile(model))(**inputs)
        torch.cuda.synchronize()
        return print(time.perf_counter() - started)
    device = find_device("cuda")
    print(f"{device.name}, PyTorch {torch.__version__}; medians of {ROUNDS}")
    meter = open_meter(device)
    for name in options.models:
        measure(name, options, meter)


if __name__ == "__main__":
    main()
