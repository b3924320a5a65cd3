"""Cutting new tokens at the edges of blocks."""


def split_at_blocks(history: int, count: int, block_size: int) -> list[tuple[int, int, int]]:
    """Cut `count` new tokens, which follow `history` old ones, into pieces of one block each.

    Return a list of (entry, row, tokens): the block's place in the request's page table, the
    piece's first row in that block, and its length. No piece is empty.
    History 6, count 7, block size 4 -> [(1, 2, 2), (2, 0, 4), (3, 0, 1)].
    """
    pieces = []
    position, end = history, history + count
    while position < end:
        entry, row = divmod(position, block_size)
        tokens = min(block_size - row, end - position)
        pieces.append((entry, row, tokens))
        position += tokens
    return pieces
