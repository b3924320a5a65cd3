"""A second right answer to each exercise of lessons 05 to 07."""

import torch

from minikv.course import tl, triton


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
