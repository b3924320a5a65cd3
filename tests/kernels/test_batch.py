"""make_batch: what it works out, and what it refuses."""

import pytest
import torch

from minikv.kernels import make_batch
from tests.oracle import refused

GOOD = {"block_table": [[5, 2, 7], [3]], "seq_lens": [9, 4], "page_size": 4}


def test_the_default_is_one_new_token_a_request(device):
    batch = make_batch(**GOOD, device=device)
    assert len(batch) == 2
    assert batch.block_table.tolist() == [[5, 2, 7], [3, -1, -1]]
    assert (batch.query_lens.tolist(), batch.query_starts.tolist()) == ([1, 1], [0, 1])
    tensors = (batch.block_table, batch.seq_lens, batch.query_lens, batch.query_starts)
    assert [tensor.dtype for tensor in tensors] == [torch.int32] * 3 + [torch.int64]
    assert {tensor.device.type for tensor in tensors} == {device.type}


def test_the_host_knows_the_bounds():
    batch = make_batch([[5, 2, 7], [3, 99, 99]], [9, 4], 4, [2, 3], [10, 1])
    assert (batch.max_seq_len, batch.max_query_len, batch.min_history) == (9, 3, 1)
    assert (batch.num_queries, batch.query_end, batch.page_end) == (5, 12, 8)


def test_a_batch_does_not_change_with_the_tensors_it_was_made_from(device):
    table = torch.tensor([[1, 0]], dtype=torch.int32, device=device)
    lens, starts = torch.tensor([5], dtype=torch.int32), torch.tensor([0])
    batch = make_batch(table, lens, 4, query_starts=starts)
    for tensor in (table, lens, starts):
        tensor.fill_(99)
    assert batch.block_table.tolist() == [[1, 0]]
    assert (batch.seq_lens.tolist(), batch.query_starts.tolist()) == ([5], [0])


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"page_size": 0}, ValueError, "page_size must be a whole number of at least 1, not 0"),
        ({"page_size": 4.0}, ValueError, "page_size must be a whole number"),
        ({"block_table": torch.ones(2, 3)}, TypeError, "block_table must hold int32 or int64"),
        ({"block_table": torch.tensor([5, 3])}, ValueError, "block_table must have 2 dimension"),
        ({"block_table": [5, 3]}, ValueError, "block_table must hold a list of pages for each"),
        ({"block_table": [[5, 2, 7]]}, ValueError, "block_table describes 1 requests, but"),
        ({"block_table": [[5, -1, 7], [3]]}, ValueError, "page -1, which is negative"),
        ({"seq_lens": [9.0, 4.0]}, TypeError, "seq_lens must hold int32 or int64"),
        ({"seq_lens": None}, TypeError, "seq_lens must be a tensor or a list of integers"),
        ({"seq_lens": [9, -4]}, ValueError, "seq_lens holds a negative number, -4"),
        ({"seq_lens": [9, 5]}, ValueError, "page -1, which is negative"),
        ({"seq_lens": [13, 4]}, ValueError, "Request 0 has 13 tokens, but its 3 table entries"),
        ({"query_lens": [1]}, ValueError, "query_lens describes 1 requests"),
        ({"query_lens": [1, -1]}, ValueError, "query_lens holds a negative number"),
        ({"query_starts": [0, 1, 2]}, ValueError, "query_starts describes 3 requests"),
        ({"query_starts": [-1, 1]}, ValueError, "query_starts holds a negative number"),
        ({"query_lens": [2, 2], "query_starts": [1, 0]}, ValueError, "two requests overlap"),
        (
            {"block_table": torch.zeros(65_536, 1).int(), "seq_lens": torch.ones(65_536).int()},
            ValueError,
            "at most 65535 requests",
        ),
    ],
)
def test_refusals(change, error, words):
    with refused(error, words):
        make_batch(**GOOD | change)
