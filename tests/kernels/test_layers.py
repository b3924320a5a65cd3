import pytest
import torch

from minikv.kernels.layers import fused_gate, fused_rotate
from minikv.models.llama import gate, rotate, rotation
from tests.oracle import randn

pytestmark = pytest.mark.usefixtures("needs_triton")
DTYPES = [torch.float32, torch.float16]


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [1, 100, 2048, 2050])
def test_the_gate_is_torchs(device, dtype, size):
    gate_up = (8 * randn(3, 2 * size, device=device)).to(dtype)
    gate_up[0, 0] = -1000
    torch.testing.assert_close(fused_gate(gate_up), gate(gate_up.double()).to(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("heads", "width"), [(1, 2), (12, 64), (19, 80), (3, 256)])
@pytest.mark.parametrize("normed", [False, True])
def test_the_rotation_is_torchs_and_spares_the_values_beside_it(
    device, dtype, heads, width, normed
):
    norm = randn(heads, width, device=device, seed=2).to(dtype) if normed else None
    qkv = randn(3, heads + 2, width, device=device).to(dtype)
    cos, sin = rotation(9 * randn(3, 1, width // 2, device=device, seed=1), dtype)
    expected = qkv.clone()
    expected[:, :heads] = rotate(qkv[:, :heads].double(), cos.double(), sin.double(), norm, 0.1)
    fused_rotate(qkv[:, :heads], cos, sin, norm, 0.1)
    torch.testing.assert_close(qkv, expected)
