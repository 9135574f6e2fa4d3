"""The `device` fixture, which repeats a test on every backend that this machine can run."""

import ctypes
import os

import pytest
import torch

import catfast.ops.autograd
import catfast.ops.held
import catfast.optim.adam
from catfast.ops.adam import adam_step_plain, square_sum_plain
from catfast.ops.native import native
from tests import emulator as emulator_build

KERNELS = [
    *native.supported_isas(),
    pytest.param("emulated", marks=pytest.mark.emulated),
    pytest.param("cuda", marks=pytest.mark.cuda),
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def emulator_library(request):
    path = os.environ.get("CATFAST_TEST_EMULATOR")
    if not path and not emulator_build.can_build():
        pytest.skip("the emulator needs Linux, cmake and ninja")
    return ctypes.CDLL(path or emulator_build.build(request.config.rootpath / "build" / "emulator"))


@pytest.fixture
def emulator(emulator_library):
    emulator_library.set_processors(3)  # few, so that small inputs make blocks stride
    emulator_library.set_enabled(True)
    yield emulator_library
    emulator_library.set_enabled(False)


def select(backend, request):
    if backend == "emulated":
        request.getfixturevalue("emulator")
    elif backend == "plain":
        patch = request.getfixturevalue("monkeypatch")
        patch.setattr(catfast.ops.autograd, "has_kernels", lambda tensor: False)
        patch.setattr(catfast.optim.adam, "adam_step", adam_step_plain)
        patch.setattr(catfast.optim.adam, "square_sum", square_sum_plain)
        patch.setattr(catfast.ops.held, "hold", lambda tensors: 0)
    elif backend != "cuda":
        before = native.current_isa()
        request.addfinalizer(lambda: native.set_isa(before))
        native.set_isa(backend)
    return "cuda" if backend == "cuda" else "cpu"


@pytest.fixture(params=[*KERNELS, "plain"])
def device(request):
    return select(request.param, request)


@pytest.fixture(params=KERNELS)
def kernel_device(request):
    """Like `device`, without the plain-PyTorch path."""
    return select(request.param, request)


@pytest.fixture(params=native.supported_isas())
def cpu_kernels(request):
    """For kernels that only the CPU has."""
    select(request.param, request)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def real_device(request):
    """For what does not depend on which kernels run."""
    return request.param
