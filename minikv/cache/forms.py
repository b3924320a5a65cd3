"""The page table as other engines want it."""

import torch
from torch import Tensor


def to_csr(block_table: Tensor, seq_lens: Tensor, page_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the table in FlashInfer's form: (indptr, indices, last_page_len), integer tensors.

    block_table: [requests, columns], with anything in its unused entries. seq_lens: all >= 1.
    Request r owns indices[indptr[r] : indptr[r + 1]], and last_page_len[r] rows of the last.
    Table [[5, 2, 7], [3, -1, -1]], seq_lens [9, 4], page size 4 -> [0, 3, 4], [5, 2, 7, 3], [1, 4].
    """
    counts = (seq_lens + page_size - 1) // page_size
    indptr = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    used = torch.arange(block_table.shape[1], device=counts.device) < counts[:, None]
    return indptr, block_table[used], seq_lens - (counts - 1) * page_size
