import sys

import pytest

from minikv.cache import CachingTable, IntegrityError, PoolFullError, PrefixTree


def cache(table, tokens):
    request = table.start(tokens)
    table.extend({request: len(tokens) - table.seq_lens[request]})
    table.publish(request, tokens)
    pages = table.pages[request].copy()
    table.release(request)
    table.check()
    return pages


def test_only_full_pages_of_a_common_prefix_are_shared():
    table = CachingTable(8, 2)
    pages = cache(table, b"abcdefg")
    for tokens, shared in [(b"abcdefgh", 3), (b"abcx", 1), (b"xbcd", 0), (b"a", 0)]:
        request = table.start(tokens)
        assert table.pages[request] == pages[:shared]
        table.check()


def test_a_locked_leaf_survives_until_it_is_unlocked():
    tree = PrefixTree(2)
    for tokens, pages in [(b"aabb", [0, 1]), (b"aacc", [7, 2]), (b"dd", [3])]:
        tree.unlock(tree.insert(tokens, pages)[0])
    leaf, pages = tree.match(b"aabb")
    assert (pages, tree.evict(99), tree.peek(b"aabb")) == ([0, 1], [2, 3], (2, 0))
    tree.unlock(leaf)
    assert (tree.peek(b"aabbx"), tree.evict(99), tree.root.children) == ((2, 2), [1, 0], {})


def test_a_full_pool_evicts_the_least_recently_used_and_no_more():
    table = CachingTable(4, 2)
    for tokens in (b"aabb", b"ccdd", b"aabb"):
        cache(table, tokens)
    table.extend({table.add(): 1})
    assert (table.tree.peek(b"aabb")[0], table.tree.peek(b"ccdd")[0]) == (2, 1)
    with pytest.raises(PoolFullError, match="3 free pages, not the 4 needed"):
        table.extend({table.add(): 7})
    assert table.tree.idle_pages == 3


def test_the_last_holder_of_a_forked_page_keeps_it():
    table = CachingTable(4, 4)
    table.extend({(parent := table.add()): 6})
    family = [parent, table.fork(parent), table.fork(parent)]
    full, last = table.pages[parent]
    copies = table.extend(dict.fromkeys(family, 1))
    assert [old for old, _ in copies] == [last, last] and table.pages[family[2]] == [full, last]
    assert table.counts[full] == 3 and table.available == 0
    twin = table.fork(parent)
    with pytest.raises(PoolFullError):
        table.extend({twin: 1})
    table.check()
    assert table.pages[twin] == table.pages[parent]


@pytest.mark.parametrize(
    "damage",
    [
        lambda t: t.counts.update({0: 2}),
        lambda t: setattr(next(t.tree.nodes()), "locks", 1),
        lambda t: setattr(t.tree, "idle_pages", 0),
    ],
)
def test_the_integrity_check_covers_counts_and_locks(damage):
    table = CachingTable(4, 2)
    cache(table, b"aabb")
    damage(table)
    with pytest.raises(IntegrityError):
        table.check()


def test_a_prefix_of_100_000_tokens_in_a_deep_tree_needs_no_recursion():
    table, tokens = CachingTable(6300, 16), list(range(100_000))
    cache(table, tokens)
    depth = sys.getrecursionlimit() + 200
    for pages in range(depth, 0, -1):
        table.tree.unlock(table.tree.match(tokens[: 16 * pages])[0])
    assert len(list(table.tree.nodes())) == depth + 1
    assert len(cache(table, tokens)) == 6250
    table.evict(6250)
    assert not table.counts
