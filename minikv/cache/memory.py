"""Host memory that a GPU can copy unattended, and the check that there is enough of it."""

import contextlib
import weakref
from pathlib import Path

import psutil
import torch
from torch import Tensor

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        torch.cuda.empty_cache()  # what torch keeps for later would count as used
        return torch.cuda.mem_get_info(device)[0]
    available = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):  # no container, or one with no limit
        available = min(available, int(CONTAINER_LIMIT.read_text(encoding="ascii")))
    return available


def require_host_room(nbytes: int) -> None:
    """The system grants any allocation, and kills the process once it is used. So ask first."""
    if nbytes > (available := free_bytes(torch.device("cpu"))):
        raise MemoryError(
            f"A host pool of {nbytes / 1e9:,.2f} GB does not fit in the "
            f"{available / 1e9:,.2f} GB of memory that is available."
        )


def host_bytes(nbytes: int, pinned: bool) -> Tensor:
    """Return uninitialised bytes. torch's own pinning would round them up to a power of two."""
    memory = torch.empty(nbytes, dtype=torch.uint8, device="cpu")
    if pinned:
        if not torch.cuda.is_available():
            raise RuntimeError("there is no CUDA GPU to pin it for")
        code = torch.cuda.cudart().cudaHostRegister(memory.data_ptr(), nbytes, 0)
        if int(code):  # CUDA would report it again at the next launch, so let that be this one
            with contextlib.suppress(RuntimeError):
                torch.ones(1, device="cuda")
            torch.cuda.check_error(int(code))
        weakref.finalize(memory.untyped_storage(), _unpin, memory.data_ptr()).atexit = False
    return memory


def pinning_failed(nbytes: int, error: Exception) -> MemoryError:
    cause = str(error).strip().partition("\n")[0].partition(". ")[0]
    return MemoryError(f"A host pool of {nbytes / 2**30:,.2f} GiB could not be pinned ({cause}).")


def _unpin(address: int) -> None:
    torch.cuda.synchronize()  # a copy may still be on its way
    torch.cuda.cudart().cudaHostUnregister(address)
