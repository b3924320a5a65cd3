"""The transfer suite: scattered pages between the tiers, beside one copy of as many bytes."""

from collections.abc import Iterator
from functools import partial

import torch

from ..cache import HostPool, Pool, Transfer, kv_buffers, latent_buffers
from .peers import Calls
from .results import Row, WrongResultError, described, timed_row
from .timing import time_call
from .workloads import bench_dtype

PEER = "plain copy"
LAYERS, MOVED_BYTES = 8, 2**27
ROUTES = [("layer_first", "kernel"), ("page_first", "kernel"), ("page_first_direct", "direct")]


def transfer_rows(device: torch.device) -> Iterator[Row]:
    dtype = bench_dtype(device)
    kinds = {
        "keys and values": (16, kv_buffers(LAYERS, 8, 128, dtype)),
        "latents and index": (64, latent_buffers(LAYERS, 512, 64, dtype, index_width=128)),
    }
    for kind, (page_size, buffers) in kinds.items():
        page_bytes = page_size * LAYERS * sum(buffer.row_bytes for buffer in buffers.values())
        count = MOVED_BYTES // page_bytes if device.type == "cuda" else 2
        pool = Pool(2 * count, page_size, buffers, device)
        on_device = torch.empty(count * page_bytes, dtype=torch.uint8, device=device)
        on_host = torch.empty(on_device.shape, dtype=torch.uint8, pin_memory=on_device.is_cuda)
        plain = {
            "backup": partial(on_host.copy_, on_device, True),
            "load": partial(on_device.copy_, on_host, True),
        }
        for layout, io in ROUTES:
            transfer = _checked_transfer(pool, count, layout, io)
            calls: Calls = {"backup": transfer.backup, "load": partial(_load_by_layer, transfer)}
            for way, call in calls.items():
                # The link's speed drifts, so each case has its own limit. No graph can hold a
                # batched copy, so both of its times are eager.
                ours, limit = (
                    time_call(each, device, brief=True, graph=io == "kernel")
                    for each in (call, plain[way])
                )
                case = f"{way} {kind}, {layout}, {io}"
                yield timed_row("transfer", case, PEER, ours, limit) | {
                    **described(device, dtype, page_size),
                    "bytes": on_device.nbytes,
                    "flops": 0,
                }


def _load_by_layer(transfer: Transfer) -> None:
    for layer in range(LAYERS):
        transfer.load(layer)


def _checked_transfer(pool: Pool, count: int, layout: str, io: str) -> Transfer:
    """Pair shuffled pages, and take random bytes to the host and back."""
    host, generator = HostPool(pool, ratio=1, layout=layout), torch.Generator().manual_seed(0)
    there, here = (torch.randperm(pool.num_pages, generator=generator)[:count] for _ in range(2))
    transfer = Transfer(host, pool, there, here, io)
    sent = {name: pool.bytes_of(name).random_(256)[:, here] for name in pool.buffers}
    transfer.backup()
    for buffer in sent:
        pool.bytes_of(buffer).zero_()
    _load_by_layer(transfer)
    for name, pages in sent.items():
        back = torch.equal(pool.bytes_of(name)[:, here], pages)  # this waits for the device
        if not back or not torch.equal(host.bytes_of(name)[:, there], pages.cpu()):
            raise WrongResultError(f"Pages of {name} changed on the way, by {io} to {layout}.")
    return transfer
