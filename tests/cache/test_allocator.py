import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minikv.cache import PageAllocator, PoolFullError
from tests.oracle import refused


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.integers(1, 12), st.data())
def test_every_page_is_free_or_handed_out_once(num_pages, data):
    allocator, held = PageAllocator(num_pages), []
    for count in data.draw(st.lists(st.integers(0, 6), min_size=1, max_size=12)):
        if len(held) + count > num_pages:
            with pytest.raises(PoolFullError):
                allocator.allocate(count)
        else:
            pages = allocator.allocate(count)
            assert len(pages) == count
            held += pages
        returned = data.draw(st.lists(st.sampled_from(held), unique=True)) if held else []
        allocator.release(returned)
        held = [page for page in held if page not in returned]
        assert sorted(held + allocator.free_pages()) == list(range(num_pages))


def test_a_full_pool_takes_nothing():
    allocator = PageAllocator(4)
    allocator.allocate(1)
    before = allocator.free_pages()
    with refused(PoolFullError, "The pool has 3 free pages, not the 4 needed"):
        allocator.allocate(4)
    assert allocator.free_pages() == before
    assert sorted(allocator.allocate(3)) == sorted(before)


@pytest.mark.parametrize("fault", ["freed before", "listed twice", "negative", "beyond the pool"])
def test_one_bad_page_frees_none(fault):
    allocator = PageAllocator(4)
    good, freed = allocator.allocate(2)
    allocator.release([freed])
    bad = {"freed before": freed, "listed twice": good, "negative": -1, "beyond the pool": 4}[fault]
    before = allocator.free_pages()
    with refused(ValueError, "cannot be released"):
        allocator.release([good, bad])
    assert allocator.free_pages() == before


def test_the_list_of_free_pages_is_a_copy():
    allocator = PageAllocator(3)
    allocator.free_pages().clear()
    assert sorted(allocator.free_pages()) == [0, 1, 2]
