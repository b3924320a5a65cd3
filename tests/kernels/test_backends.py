"""Which back end runs, and what is said when it cannot."""

from dataclasses import fields, replace

import pytest
import torch

from minikv import kernels
from minikv.kernels import BackendError, KernelParts, runtime
from minikv.kernels.attention import launch, ops
from minikv.kernels.attention.ops import decode_attention, extend_attention, merge_attention
from minikv.kernels.runtime import choose_backend
from minikv.kernels.store.launch import fill_kv_cache
from tests.oracle import Case, refused, run_python

CPU, CUDA = torch.device("cpu"), torch.device("cuda")

ASK_FOR_TRITON = """
import torch
from minikv.kernels import BackendError, attention_with_lse
x = torch.ones(1, 2, 1, 16)
assert attention_with_lse(x, x, x)[0].allclose(x)
try:
    attention_with_lse(x, x, x, backend="triton")
except BackendError as error:
    print(error)
"""


def test_without_triton_the_package_is_light_and_generates():
    script = """
import sys
sys.modules["triton"] = None
from minikv import LLM
heavy = ("IPython", "ipykernel", "ipywidgets", "jupyter", "nbformat", "matplotlib", "transformers")
print([name for name in sys.modules if name.startswith(heavy)])
import minikv.compat.flashinfer, minikv.compat.lmdeploy, minikv.compat.sglang
print(len(LLM("tiny-random").generate("Hello", 5)))
"""
    assert run_python("-c", script + ASK_FOR_TRITON).splitlines() == ["[]", "5", runtime.NO_TRITON]


def test_triton_imported_first_gets_its_sentence():
    pytest.importorskip("triton")
    assert run_python("-c", "import triton" + ASK_FOR_TRITON).strip() == runtime.IMPORTED_TOO_EARLY


def test_compiled_triton_refuses_host_tensors(monkeypatch):
    for name, value in {"HAVE_TRITON": True, "INTERPRETED": False, "_too_late": False}.items():
        monkeypatch.setattr(runtime, name, value)
    with refused(BackendError, runtime.NO_INTERPRETER):
        choose_backend(CPU, "triton")


@pytest.mark.parametrize(
    ("triton", "numpy", "works"),
    [("3.6.0", "2.4.6", False), ("3.6.0", "2.3.5", True), ("3.7.1", "2.10.0", True)],
)
def test_an_interpreter_that_numpy_breaks_is_named(monkeypatch, triton, numpy, works):
    monkeypatch.setattr(pytest.importorskip("triton"), "__version__", triton)
    monkeypatch.setattr("numpy.__version__", numpy)
    monkeypatch.setattr(runtime, "INTERPRETED", True)
    assert runtime.triton_obstacle(CPU) == (None if works else runtime.NUMPY_TOO_NEW)


@pytest.mark.parametrize(("have_triton", "on_gpu"), [(True, "triton"), (False, "torch")])
def test_the_default_is_triton_on_a_gpu_only(monkeypatch, have_triton, on_gpu):
    monkeypatch.setattr(runtime, "HAVE_TRITON", have_triton)
    assert (choose_backend(CPU), choose_backend(CUDA)) == ("torch", on_gpu)


def test_the_variable_picks_what_runs_and_the_argument_overrides_it(backend, device, monkeypatch):
    ran = []
    monkeypatch.setattr(ops, "launch_decode", lambda *_, **__: ran.append("triton"))
    monkeypatch.setattr(launch, "attention_twin", lambda *_: ran.append("torch"))
    case = Case([(3, 1)], device)
    decode_attention(case.q, *case.caches, case.batch)
    decode_attention(case.q, *case.caches, case.batch, backend="torch")
    assert ran == [backend, "torch"]


def test_a_bad_variable_is_refused(monkeypatch):
    monkeypatch.setenv("MINIKV_BACKEND", "cuda")
    with refused(ValueError, "MINIKV_BACKEND must be 'triton' or 'torch', not 'cuda'"):
        choose_backend(CPU)


def test_a_kernel_too_big_for_the_card_gets_a_sentence(needs_triton, device, monkeypatch):
    def too_big(*_, **__):
        raise runtime.triton.OutOfResources(2, 1, "shared memory")

    monkeypatch.setattr(ops, "launch_decode", too_big)
    case = Case([(3, 1)], device)
    with refused(BackendError, "Heads of width 32 in torch.float32 need more shared memory"):
        decode_attention(case.q, *case.caches, case.batch, backend="triton")


class PartReachedError(Exception):
    pass


class Explosive:
    """Raises when it is called as a function or launched as a kernel."""

    def __call__(self, *_):
        raise PartReachedError

    __getitem__ = __call__


# The others need a layer or a host pool, and tests/course/test_answers.py runs them.
TOPICS = {"attention", "store", "drafts", "copy"}
PARTS = {field.name: getattr(KernelParts, field.name) for field in fields(KernelParts)}
NAMES = [
    n for n, part in PARTS.items() if getattr(part, "fn", part).__module__.split(".")[2] in TOPICS
]
assert len(NAMES) == 22


@pytest.mark.parametrize("name", NAMES)
def test_every_replaced_part_is_called(needs_triton, device, name):
    """A Triton step is replaced by a plain function, which only the interpreter will call."""
    is_step = hasattr(getattr(KernelParts(), name), "fn")
    if is_step and not runtime.INTERPRETED:
        pytest.skip("needs Triton's interpreter")
    parts = replace(KernelParts(), **{name: Explosive()})
    options = {"parts": parts, "backend": "triton" if is_step else "torch"}
    case = Case([(3, 1)], device, heads=1, kv_heads=1)
    with pytest.raises(Exception) as caught:  # the interpreter wraps what a kernel raises
        fill_kv_cache(case.k, case.v, *case.caches, case.batch, **options)
        state = decode_attention(case.q, *case.caches, case.batch, num_splits=2, **options)
        extend_attention(case.q, *case.caches, case.batch, **options)
        merge_attention(*state, *state, **options)
        mask = torch.ones(1, 1, dtype=torch.bool, device=device)
        kernels.tree_attention(case.q, *case.caches, case.batch, mask, **options)
        token_table = torch.zeros(1, 4, dtype=torch.int32, device=device)
        kernels.assign_draft_slots(token_table, [1], [5, 6], 2, 1, 1, **options)
        kernels.copy_rows(kernels.make_row_table(case.caches), [0], [1], **options)
        uneven = Case([(400, 1), (3, 1)], device, heads=1, kv_heads=1)
        decode_attention(uneven.q, *uneven.caches, uneven.batch, **options)
    assert "PartReachedError" in repr(caught.value)
