"""Arrays of each library, for tests that are written once."""

import importlib.util

import numpy as np
import pytest

from workbench.workloads.user.libraries import to_numpy

X = np.random.default_rng(0).standard_normal((40, 25), np.float32)


def _needs(module):
    return pytest.mark.skipif(importlib.util.find_spec(module) is None, reason=f"needs {module}")


ON_HOST = ["numpy", pytest.param("torch", marks=_needs("torch"))]
ON_GPU = [
    pytest.param("torch.cuda", marks=[pytest.mark.gpu, _needs("torch")]),
    pytest.param("cupy", marks=[pytest.mark.gpu, _needs("cupy")]),
]


def module_of(library):
    return importlib.import_module(library.partition(".")[0])


def array(library, values):
    if library.startswith("torch"):
        return module_of(library).tensor(values, device="cuda" if library == "torch.cuda" else "cpu")
    return module_of(library).array(values)


def host(values):
    return to_numpy("the result", values)
