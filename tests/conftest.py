import os

import pytest
import torch

from minikv.kernels.runtime import default_device, triton_obstacle

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    monkeypatch.delenv("MINIKV_BACKEND", raising=False)


@pytest.fixture(scope="session")
def device():
    """The GPU where there is one, so that the same tests run the kernels compiled."""
    return default_device()


@pytest.fixture
def needs_triton(device):
    if obstacle := triton_obstacle(device):
        pytest.skip(obstacle)


@pytest.fixture(params=["torch", "triton"])
def backend(request, monkeypatch):
    if request.param == "triton":
        request.getfixturevalue("needs_triton")
    monkeypatch.setenv("MINIKV_BACKEND", request.param)
    return request.param
