"""A second right answer to every exercise, written differently from the solution."""

import math

import torch

from minikv.cache import PoolFullError
from minikv.course import tl, triton


def attend_one_token(q, keys, values):
    heads, width = q.shape
    group = heads // keys.shape[1]
    out = torch.zeros(heads, width)
    for h in range(heads):
        scores = keys[:, h // group] @ q[h] / math.sqrt(width)
        out[h] = torch.softmax(scores, dim=0) @ values[:, h // group]
    return out


class ContiguousCache:
    def __init__(self, capacity, kv_heads, width):
        self.k = torch.zeros(capacity, kv_heads, width)
        self.v = torch.zeros(capacity, kv_heads, width)
        self.n = 0

    def append(self, k, v):
        if self.n + len(k) > len(self.k):
            raise ValueError("full")
        for i in range(len(k)):
            self.k[self.n] = k[i]
            self.v[self.n] = v[i]
            self.n += 1
        return (self.k[: self.n], self.v[: self.n])


def kv_bytes_per_token(layers, kv_heads, width, dtype):
    return 2 * layers * kv_heads * width * torch.finfo(dtype).bits // 8


def decode_speed_limit(weight_bytes, bytes_per_token, seq_lens, bandwidth):
    seconds = weight_bytes / bandwidth
    for n in seq_lens:
        seconds += n * bytes_per_token / bandwidth
    return len(seq_lens) / seconds


def slot_mapping(page_table, positions, page_size):
    return (page_table[:, None] * page_size + torch.arange(page_size)).flatten()[positions]


class PageAllocator:
    def __init__(self, num_pages):
        self.free = list(range(num_pages))
        self.used = set()

    def free_pages(self):
        return self.free

    def allocate(self, count):
        if count > len(self.free):
            raise PoolFullError("full")
        out = [self.free.pop() for _ in range(count)]
        self.used.update(out)
        return out

    def release(self, pages):
        if len(set(pages)) != len(pages):
            raise ValueError("twice")
        for p in pages:
            if p not in self.used:
                raise ValueError("not in use")
        for p in pages:
            self.used.remove(p)
            self.free.append(p)


def grow_tables(page_tables, seq_lens, page_size, allocator):
    needs = [math.ceil(n / page_size) - len(t) for t, n in zip(page_tables, seq_lens, strict=False)]
    if sum(needs) > len(allocator.free_pages()):
        raise PoolFullError("full")
    for t, n in zip(page_tables, needs, strict=False):
        t.extend(allocator.allocate(n))


def to_csr(block_table, seq_lens, page_size):
    indptr, indices, last = ([0], [], [])
    for row, n in zip(block_table, seq_lens, strict=False):
        n = int(n)
        used = (n + page_size - 1) // page_size
        indices += row[:used].tolist()
        indptr.append(len(indices))
        last.append(n - (used - 1) * page_size)
    return (torch.tensor(indptr), torch.tensor(indices), torch.tensor(last))


@triton.jit
def copy_kernel(source, target, count, TILE: tl.constexpr):
    first = tl.program_id(0) * TILE
    for i in range(first, tl.minimum(first + TILE, count)):
        tl.store(target + i, tl.load(source + i))


def tile_offsets(rows, columns, row_stride, column_stride):
    return torch.tensor([[r * row_stride + c * column_stride for c in columns] for r in rows])


@triton.jit
def copy_2d_kernel(source, target, height, width, row_stride, column_stride, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    cols = tl.program_id(1) * TILE + tl.arange(0, TILE)
    mask = (rows[:, None] < height) & (cols[None, :] < width)
    x = tl.load(source + rows[:, None] * row_stride + cols[None, :] * column_stride, mask=mask)
    tl.store(target + rows[:, None] * width + cols[None, :], x, mask=mask)


@triton.jit
def row_max_kernel(x, out, width, TILE: tl.constexpr):
    row = x + tl.program_id(0) * width
    best = tl.full([TILE], float("-inf"), tl.float32)
    for tile in range(tl.cdiv(width, TILE)):
        cols = tile * TILE + tl.arange(0, TILE)
        best = tl.maximum(best, tl.load(row + tl.minimum(cols, width - 1)))
    tl.store(out + tl.program_id(0), tl.max(best))


@triton.jit
def scores_kernel(q, keys, out, seq_len, WIDTH: tl.constexpr, TILE: tl.constexpr):
    i = tl.arange(0, TILE)
    j = tl.program_id(0) * TILE + tl.arange(0, TILE)
    c = tl.arange(0, WIDTH)
    a = tl.load(q + i[:, None] * WIDTH + c[None, :])
    b = tl.load(keys + j[:, None] * WIDTH + c[None, :], mask=j[:, None] < seq_len, other=0.0)
    s = tl.dot(a, tl.trans(b), input_precision="ieee")
    tl.store(out + i[:, None] * seq_len + j[None, :], s, mask=j[None, :] < seq_len)


def gather_tokens(cache, page_table, seq_len):
    return cache[page_table[: math.ceil(seq_len / cache.shape[1])]].flatten(0, 1)[:seq_len]


def fill_twin(new, cache, batch, slot_mapping):
    ps = cache.shape[1]
    for r in range(len(batch.seq_lens)):
        n, start, end = (batch.query_lens[r], batch.query_starts[r], batch.seq_lens[r])
        positions = torch.arange(end - n, end)
        slots = slot_mapping(batch.block_table[r].long(), positions, ps)
        cache[slots // ps, slots % ps] = new[start : start + n]


@triton.jit
def locate_tile(page_table, positions, live, PAGE_SIZE: tl.constexpr):
    entries = tl.where(live, positions, 0).to(tl.int64) // PAGE_SIZE
    return tl.load(page_table + entries).to(tl.int64), positions - entries * PAGE_SIZE


@triton.jit
def load_tile(cache, pages, rows, head, live):
    cols = tl.arange(0, cache.padded_width)
    offsets = (
        pages[:, None] * cache.page_stride
        + rows[:, None] * cache.row_stride
        + head * cache.head_stride
        + cols[None, :] * cache.column_stride
    )
    mask = live[:, None] & (cols[None, :] < cache.width)
    return tl.load(cache.data + offsets, mask=mask, other=0.0)


@triton.jit
def fill_kernel(new, cache, batch, TILE: tl.constexpr, locate_tile: tl.constexpr):
    tile, head, r = (tl.program_id(0), tl.program_id(1), tl.program_id(2))
    seq_len = tl.load(batch.seq_lens + r)
    n = tl.load(batch.query_lens + r)
    start = tl.load(batch.query_starts + r)
    i = tile * TILE + tl.arange(0, TILE)
    live = i < n
    pages, rows = locate_tile(
        batch.block_table + r * batch.table_stride, seq_len - n + i, live, cache.page_size
    )
    cols = tl.arange(0, cache.padded_width)
    mask = live[:, None] & (cols[None, :] < cache.width)
    x = tl.load(
        new.data
        + (start + i)[:, None] * new.token_stride
        + head * new.head_stride
        + cols[None, :] * new.column_stride,
        mask=mask,
    )
    tl.store(
        cache.data
        + pages[:, None] * cache.page_stride
        + rows[:, None] * cache.row_stride
        + head * cache.head_stride
        + cols[None, :] * cache.column_stride,
        x,
        mask=mask,
    )


def weigh_values(scores, values):
    lse = torch.logsumexp(scores, dim=-1)
    weights = torch.exp(scores - lse[..., None])
    weights = torch.nan_to_num(weights, nan=0.0)
    return (weights @ values, lse)


def merge_twin(out_a, lse_a, out_b, lse_b):
    lse = torch.logsumexp(torch.stack([lse_a, lse_b]), dim=0)

    def share(x):
        return torch.exp(x - lse).nan_to_num(0.0).unsqueeze(-1)

    return (share(lse_a) * out_a + share(lse_b) * out_b, lse)


def online_step(scores, values, top, total, acc):
    new_top = torch.maximum(top, scores.max(dim=1).values)
    fix = torch.exp(top - new_top)
    p = torch.exp(scores - new_top[:, None])
    total = total * fix + p.sum(dim=1)
    acc = acc * fix[:, None] + p @ values
    return (new_top, total, acc)


@triton.jit
def softmax_step(scores, values, top, total, acc):
    new_top = tl.maximum(top, tl.max(scores, 1))
    fix = tl.where(top == new_top, 1.0, tl.exp2(top - new_top))
    p = tl.where(scores == float("-inf"), 0.0, tl.exp2(scores - new_top[:, None]))
    acc = tl.dot(p, values.to(tl.float32), acc * fix[:, None], input_precision="ieee")
    return new_top, total * fix + tl.sum(p, 1), acc


@triton.jit
def dense_kernel(
    q,
    keys,
    values,
    out,
    seq_len,
    scale,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    softmax_step: tl.constexpr,
):
    rows = tl.arange(0, TILE)
    cols = tl.arange(0, WIDTH)
    qt = tl.load(q + rows[:, None] * WIDTH + cols[None, :])
    top = tl.full([TILE], float("-inf"), tl.float32)
    total = tl.zeros([TILE], tl.float32)
    acc = tl.zeros([TILE, WIDTH], tl.float32)
    for first in range(0, seq_len, TILE):
        pos = first + rows
        live = pos < seq_len
        offs = pos[:, None] * WIDTH + cols[None, :]
        k = tl.load(keys + offs, mask=live[:, None], other=0.0)
        v = tl.load(values + offs, mask=live[:, None], other=0.0)
        s = tl.dot(qt, tl.trans(k), input_precision="ieee") * scale * 1.44269504
        s = tl.where(live[None, :], s, float("-inf"))
        top, total, acc = softmax_step(s, v, top, total, acc)
    tl.store(out + rows[:, None] * WIDTH + cols[None, :], acc / total[:, None])


@triton.jit
def plain_decode_kernel(
    q,
    k_cache,
    v_cache,
    batch,
    out,
    scale,
    TILE: tl.constexpr,
    locate_tile: tl.constexpr,
    load_tile: tl.constexpr,
):
    head = tl.program_id(0)
    request = tl.program_id(1)
    cols = tl.arange(0, k_cache.width)
    offs = (request * tl.num_programs(0) + head) * k_cache.width + cols
    query = tl.load(q + offs)
    seq_len = tl.load(batch.seq_lens + request)
    page_table = batch.block_table + request * batch.table_stride
    top = float("-inf")
    total = 0.0
    acc = tl.zeros([k_cache.width], tl.float32)
    for first in range(0, seq_len, TILE):
        positions = first + tl.arange(0, TILE)
        live = positions < seq_len
        pages, rows = locate_tile(page_table, positions, live, k_cache.page_size)
        k = load_tile(k_cache, pages, rows, head, live)
        v = load_tile(v_cache, pages, rows, head, live)
        s = tl.sum(k * query[None, :], axis=1) * scale
        s = tl.where(live, s, float("-inf"))
        new_top = tl.maximum(top, tl.max(s, axis=0))
        fix = tl.exp(top - new_top)
        p = tl.exp(s - new_top)
        total = total * fix + tl.sum(p, axis=0)
        acc = acc * fix + tl.sum(p[:, None] * v, axis=0)
        top = new_top
    tl.store(out + offs, acc / total)


def group_scores(q, keys):
    _, heads, width = q.shape
    kv_heads = keys.shape[1]
    group = heads // kv_heads
    result = []
    for h in range(kv_heads):
        rows = q[:, h * group : (h + 1) * group].reshape(-1, width)
        result.append(rows @ keys[:, h].T)
    return torch.stack(result)


@triton.jit
def group_rows(rows, kv_head, GROUP: tl.constexpr):
    tokens = rows // GROUP
    return tokens, rows + (kv_head - tokens) * GROUP


@triton.jit
def split_range(split, num_splits, seq_len, TILE: tl.constexpr):
    size = tl.cdiv(seq_len, TILE * num_splits) * TILE
    return tl.minimum(split * size, seq_len), tl.minimum((split + 1) * size, seq_len)


@triton.jit
def merge_splits(outs, lses):
    top = tl.max(lses, axis=0)
    safe = tl.where(top == float("-inf"), 0.0, top)
    w = tl.exp(lses - safe)
    total = tl.sum(w, axis=0)
    out = tl.sum(w[:, None] * outs, axis=0) / tl.where(total == 0, 1.0, total)
    return (out, safe + tl.log(total))


def causal_mask(query_len, seq_len):
    mask = torch.zeros(query_len, seq_len, dtype=torch.bool)
    for i in range(query_len):
        mask[i, : seq_len - query_len + i + 1] = True
    return mask


@triton.jit
def causal_step(tokens, positions, history):
    return ~(positions[None, :] - tokens[:, None] > history)


@triton.jit
def tile_ranges(first, last, TILE: tl.constexpr):
    seen = first + 1
    return seen - seen % TILE, 1 + last


def packed_positions(seq_lens, query_lens):
    result = []
    for s, n in zip(seq_lens, query_lens, strict=False):
        result.extend(range(s - n, s))
    return torch.tensor(result)


def chunked_prefill(feed, prompt, chunk_size):
    while len(prompt) > chunk_size:
        feed(prompt[:chunk_size])
        prompt = prompt[chunk_size:]
    return feed(prompt)


def load_and_attend(blocks, buffers, compute, attend):
    arrived = []
    for i, block in enumerate(blocks):
        buffers[i].copy_from(block)
        arrived.append(buffers[i].stream.record())
    for i, event in enumerate(arrived):
        compute.wait(event)
        attend(buffers[i])


def save_block(buffer, block, compute, offload):
    for event in [compute.record(), buffer.ready, *block.loads.values()]:
        offload.wait(event)
    buffer.copy_to(block, offload)
    block.saved = offload.record()
    buffer.saved = offload.record()


def load_block(buffer, block):
    stream = buffer.stream
    for event in (block.saved, buffer.saved, buffer.used):
        stream.wait(event)
    buffer.copy_from(block)
    buffer.ready = stream.record()
    block.loads.update({stream: stream.record()})


def release_block(block):
    while block.loads:
        block.loads.popitem()[1].synchronize()
    block.saved.synchronize()


def stream_blocks(blocks, buffers, compute, attend, load_block):
    for i, block in enumerate(blocks):
        buffer = buffers[i % len(buffers)]
        load_block(buffer, block)
        compute.wait(buffer.ready)
        attend(buffer)
        buffer.used = compute.record()


def pass_time(blocks, buffers, copy_us, attend_us):
    hidden = min(copy_us, attend_us) if buffers > 1 else 0
    return blocks * (copy_us + attend_us) - (blocks - 1) * hidden


def split_at_blocks(history, count, block_size):
    if count == 0:
        return []
    first = min(count, block_size - history % block_size)
    rest = split_at_blocks(history + first, count - first, block_size)
    return [[history // block_size, history % block_size, first], *rest]


def run_layer(work, tail, main, compute):
    for event in (tail.ready, tail.saved, main.record()):
        compute.wait(event)
    work.write()
    work.save_if_full()
    work.attend_tail()
    tail.used = compute.record()
    work.attend_history()
    main.wait(compute.record())
