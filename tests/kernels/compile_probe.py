"""Compile every kernel for a card that is not here, and print each one's shared memory as JSON.

Usage: TRITON_INTERPRET=0 python -m tests.kernels.compile_probe T4 float16 64 128 576/512
"""

import json
import re
import sys

import torch

from minikv import kernels
from minikv.kernels.offline import CARDS, compile_only


def launch_everything(dtype, key_width, value_width):
    def empty(*shape):
        return [torch.empty(*shape, width, dtype=dtype) for width in (key_width, value_width)]

    def batch(new):  # long enough that decode splits it
        return kernels.make_batch([list(range(65))], [1030], 16, [new])

    caches, (k, v), (q, out) = empty(65, 16, 2), empty(32, 2), empty(32, 8)
    lse = torch.empty(32, 8)
    kernels.fill_kv_cache(k, v, *caches, batch(32), backend="triton")
    kernels.store_kv(k, v, *caches, torch.arange(32), backend="triton")
    kernels.decode_attention(q, *caches, batch(1), backend="triton")
    kernels.merge_attention(out, lse, out, lse, backend="triton")
    # The tallest tile, and the one with the deepest pipeline: either may need the most memory.
    kernels.extend_attention(q, *caches, batch(32), backend="triton")
    kernels.extend_attention(q, *caches, batch(16), backend="triton")
    kernels.tree_attention(q, *caches, batch(32), torch.eye(32).bool(), backend="triton")

    token_table = torch.zeros(1, 64, dtype=torch.int32)
    kernels.assign_draft_slots(token_table, [7], range(13), 2, 5, 4, backend="triton")
    table = kernels.make_row_table([cache.flatten(0, 1) for cache in caches])
    for count in (256, 257):  # the longest list that one launch moves, and one that is staged
        kernels.copy_rows(table, range(count), range(count), backend="triton")


def main(card, dtype, *widths):
    report = {}
    for width in widths:
        key_width, _, value_width = width.partition("/")
        with compile_only(CARDS[card]) as compiled:
            launch_everything(getattr(torch, dtype), int(key_width), int(value_width or key_width))
        report[width] = [
            {
                "name": kernel.name,
                "sm": kernel.metadata.target.arch,
                "shared": kernel.metadata.shared,
                "moves": re.findall(r"(?:ld|st)\.global[\w.]*|bar\.sync", kernel.asm["ptx"]),
            }
            for kernel in compiled
        ]
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
