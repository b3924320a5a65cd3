import copy
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from minikv.cache import IntegrityError, PageTable, PoolFullError
from minikv.cache.forms import to_csr
from tests.oracle import refused

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def snapshot(table):
    return copy.deepcopy((table.pages, table.seq_lens, table.allocator.free_pages()))


@pytest.fixture
def table():
    """Six pages of four tokens. Request 0 has two of them and request 1 has one."""
    table = PageTable(6, 4)
    table.extend({table.add(): 7, table.add(): 4})
    return table


@SEEDED
@given(st.integers(1, 10), st.sampled_from([1, 3, 4]), st.data())
def test_any_history_keeps_every_token_in_its_own_slot(num_pages, page_size, data):
    """Tokens are written through the table to a model of the pool, and must stay readable."""
    table, lengths, memory = PageTable(num_pages, page_size), {}, {}

    def slot(request, position):
        return table.pages[request][position // page_size], position % page_size

    actions = st.sampled_from(["extend", "extend", "add", "truncate", "release"])
    for action in data.draw(st.lists(actions, min_size=6, max_size=25)):
        if action == "add" or not lengths:
            lengths[table.add()] = 0
        requests = st.sampled_from(sorted(lengths))
        if action == "extend":
            counts = data.draw(st.dictionaries(requests, st.integers(0, 9), min_size=1))
            grown = {request: n + counts.get(request, 0) for request, n in lengths.items()}
            if sum(math.ceil(n / page_size) for n in grown.values()) > num_pages:
                before = snapshot(table)
                with pytest.raises(PoolFullError):
                    table.extend(counts)
                assert snapshot(table) == before
            else:
                table.extend(counts)
                for r in counts:
                    memory |= {slot(r, p): (r, p) for p in range(lengths[r], grown[r])}
                lengths = grown
        elif action == "truncate":
            request = data.draw(requests)
            lengths[request] = data.draw(st.integers(0, lengths[request]))
            table.truncate(request, lengths[request])
        elif action == "release":
            request = data.draw(requests)
            table.release(request)
            del lengths[request]
        table.check()
        assert table.seq_lens == lengths
        assert all(memory[slot(r, p)] == (r, p) for r, n in lengths.items() for p in range(n))
    for request in lengths:
        table.release(request)
    assert sorted(table.allocator.free_pages()) == list(range(num_pages))


def test_a_batch_describes_the_requests_in_the_order_asked_for(table, device):
    batch = table.batch({1: 1, 0: 3}, device)
    assert batch.block_table.tolist() == [[*table.pages[1], -1], table.pages[0]]
    assert (batch.seq_lens.tolist(), batch.query_lens.tolist()) == ([4, 7], [1, 3])
    assert (batch.page_size, batch.block_table.device.type) == (4, device.type)


def test_a_double_free_cannot_hit_the_request_that_got_the_pages_next(table):
    table.release(1)
    table.extend({table.add(): 16})
    before = snapshot(table)
    with refused(ValueError, "There is no request 1 in the table"):
        table.release(1)
    assert snapshot(table) == before


@pytest.mark.parametrize(
    ("method", "arguments", "error", "words"),
    [
        ("extend", [{0: 5, 1: 9}], PoolFullError, "3 free pages, not the 4 needed"),
        ("extend", [{0: 5, 9: 1}], ValueError, "There is no request 9"),
        ("extend", [{0: 5, 1: -1}], ValueError, "Request 1 cannot grow by -1 tokens"),
        ("extend", [{0: 5, 1: 1.5}], ValueError, "Request 1 cannot grow by 1.5 tokens"),
        ("truncate", [0, 8], ValueError, "Request 0 has 7 tokens and cannot keep 8"),
        ("truncate", [0, -1], ValueError, "cannot keep -1"),
        ("truncate", [0, 2.5], ValueError, "cannot keep 2.5"),
        ("truncate", [9, 0], ValueError, "There is no request 9"),
        ("batch", [{9: 1}], ValueError, "There is no request 9"),
        ("batch", [{0: 8}], ValueError, "Request 0 has 7 tokens, so 8 cannot be new"),
    ],
)
def test_a_refusal_changes_nothing(table, method, arguments, error, words):
    before = snapshot(table)
    with refused(error, words):
        getattr(table, method)(*arguments)
    assert snapshot(table) == before


@pytest.mark.parametrize(("sizes", "name"), [((0, 4), "num_pages"), ((4, 2.0), "page_size")])
def test_bad_sizes(sizes, name):
    with refused(ValueError, f"{name} must be a whole number of at least 1"):
        PageTable(*sizes)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda t: t.allocator.allocate(1), "has leaked"),
        (lambda t: t.allocator.release(t.pages[1]), "free or owned 2 times over"),
        (lambda t: (t.pages.update({2: t.pages[1]}), t.seq_lens.update({2: 1})), "2 times over"),
        (lambda t: t.pages[1].extend(t.allocator.allocate(1)), "has 2 pages for 4 tokens"),
        (lambda t: t.seq_lens.update({1: 5}), "has 1 pages for 5 tokens"),
        (lambda t: t.pages.update({1: [-1]}), "Page -1 is not in a pool of 6 pages"),
    ],
    ids=["leak", "owned and free", "two owners", "spare page", "missing page", "foreign page"],
)
def test_the_integrity_check_names_the_damage(table, damage, words):
    table.check()
    damage(table)
    with refused(IntegrityError, words):
        table.check()


@SEEDED
@given(st.lists(st.integers(1, 20), min_size=1, max_size=4), st.sampled_from([1, 4, 5]))
def test_csr_lists_the_same_pages_and_lengths(seq_lens, page_size):
    table = torch.arange(len(seq_lens) * 20).flip(0).view(-1, 20)
    indptr, indices, last = (x.tolist() for x in to_csr(table, torch.tensor(seq_lens), page_size))
    assert (indptr[0], indptr[-1]) == (0, len(indices))
    for r, seq_len in enumerate(seq_lens):
        pages = indices[indptr[r] : indptr[r + 1]]
        assert pages == table[r, : len(pages)].tolist()
        assert 1 <= last[r] <= page_size
        assert (len(pages) - 1) * page_size + last[r] == seq_len
