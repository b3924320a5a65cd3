"""SGLang's attention functions. Its table lists a slot for each token: a page size of 1."""

import torch
from torch import Tensor

from ...kernels import Batch, decode_attention, extend_attention, make_batch, merge_attention
from ...kernels.batch import check_positive, host_integers, largest
from ...kernels.validate import check_tensors, require_tensor


def extend_attention_fwd(
    q_extend: Tensor,
    k_extend: Tensor,
    v_extend: Tensor,
    o_extend: Tensor,
    k_buffer: Tensor,
    v_buffer: Tensor,
    req_to_token: Tensor,
    b_req_idx: Tensor,
    b_start_loc: Tensor | None,
    b_seq_len: Tensor,
    b_seq_len_prefix: Tensor | None,
    b_start_loc_extend: Tensor,
    b_seq_len_extend: Tensor,
    max_len_in_batch: int,
    max_len_extend: int,
    sm_scale: float | None = None,
    logit_cap: float = -1,
) -> None:
    """Attend to the prefix in the buffers and, causally, to k_extend and v_extend; fill o_extend.

    `b_start_loc`, `b_seq_len_prefix` and the two maximum lengths are not read.
    """
    _check_buffers(q_extend, o_extend, k_buffer, v_buffer)
    check_tensors(
        k_extend=(k_extend, ("tokens", "kv_heads", "key_width")),
        v_extend=(v_extend, ("tokens", "kv_heads", "value_width")),
        k_buffer=(k_buffer, ("slots", "kv_heads", "key_width")),
        v_buffer=(v_buffer, ("slots", "kv_heads", "value_width")),
    )
    seq_lens, new, starts = _per_request(
        b_seq_len=b_seq_len,
        b_seq_len_extend=b_seq_len_extend,
        b_start_loc_extend=b_start_loc_extend,
    )
    if (new > seq_lens).any():
        raise ValueError("b_seq_len includes the new tokens, so b_seq_len_extend cannot exceed it.")
    table = _table(req_to_token, b_req_idx, seq_lens - new)
    prefix = make_batch(table, seq_lens - new, 1, new, starts)
    fresh = _consecutive(starts, new, new, starts, q_extend.device)

    def attend(k: Tensor, v: Tensor, batch: Batch, causal: bool) -> tuple[Tensor, Tensor]:
        cap = logit_cap if logit_cap > 0 else None
        return extend_attention(
            q_extend, k[:, None], v[:, None], batch, scale=sm_scale, logit_cap=cap, causal=causal
        )

    out, _ = merge_attention(
        *attend(k_buffer, v_buffer, prefix, causal=False),
        *attend(k_extend, v_extend, fresh, causal=True),
    )
    for start, end in zip(starts.tolist(), (starts + new).tolist(), strict=True):
        o_extend[start:end] = out[start:end]  # rows between requests are not ours to write


def redundant_attention(
    q_extend: Tensor,
    k_extend: Tensor,
    v_extend: Tensor,
    o_extend: Tensor,
    k_buffer: Tensor,
    v_buffer: Tensor,
    req_to_token: Tensor,
    b_req_idx: Tensor,
    b_start_loc: Tensor,
    b_seq_len: Tensor,
    b_seq_len_prefix: Tensor,
    max_len_in_batch: int,
) -> None:
    """The slow reference, always in torch. Request b fills the buffers from row b_start_loc[b].

    `k_extend`, `v_extend` and the table are not read.
    """
    _check_buffers(q_extend, o_extend, k_buffer, v_buffer)
    firsts, seq_lens, prefix = _per_request(
        b_start_loc=b_start_loc, b_seq_len=b_seq_len, b_seq_len_prefix=b_seq_len_prefix
    )
    if ((prefix < 0) | (prefix > seq_lens)).any():
        raise ValueError("b_seq_len_prefix must be from 0 to b_seq_len.")
    batch = _consecutive(firsts, seq_lens, seq_lens - prefix, None, q_extend.device)
    caches = (k_buffer[:, None], v_buffer[:, None])
    out, _ = extend_attention(q_extend, *caches, batch, backend="torch")
    o_extend[: batch.query_end] = out[: batch.query_end]


def decode_attention_fwd(
    q: Tensor,
    k_buffer: Tensor,
    v_buffer: Tensor,
    o: Tensor,
    req_to_token: Tensor,
    b_req_idx: Tensor,
    b_start_loc: Tensor,
    b_seq_len: Tensor,
    max_len_in_batch: int,
    other_kv_index: int,
    total_num_tokens: int,
) -> None:
    """Attend from q [requests, heads, width] to each request's tokens, and fill `o`.

    `b_start_loc` and the last three arguments lay out scratch memory in SGLang, and are not read.
    """
    _check_buffers(q, o, k_buffer, v_buffer)
    seq_lens = host_integers("b_seq_len", b_seq_len)
    if len(seq_lens) != len(q):
        raise ValueError(f"q holds {len(q)} requests, but b_seq_len {len(seq_lens)}.")
    batch = make_batch(_table(req_to_token, b_req_idx, seq_lens), seq_lens, 1)
    o.copy_(decode_attention(q, k_buffer[:, None], v_buffer[:, None], batch)[0])


def should_use_tensor_core(kv_dtype: torch.dtype, num_q_heads: int, num_kv_heads: int) -> bool:
    """A speed hint for FlashInfer's decode: true for fp8, or 16 bits and groups of four or more."""
    check_positive(num_q_heads=num_q_heads, num_kv_heads=num_kv_heads)
    if kv_dtype in (torch.float8_e4m3fn, torch.float8_e5m2):
        return True
    return kv_dtype in (torch.float16, torch.bfloat16) and num_q_heads // num_kv_heads >= 4


def _check_buffers(q: Tensor, o: Tensor, k_buffer: Tensor, v_buffer: Tensor) -> None:
    check_tensors(
        q=(q, ("tokens", "heads", "key_width")),
        o=(o, ("tokens", "heads", "value_width")),
        k_buffer=(k_buffer, ("slots", "kv_heads", "key_width")),
        v_buffer=(v_buffer, ("slots", "kv_heads", "value_width")),
    )


def _per_request(**named: Tensor) -> list[Tensor]:
    values = [host_integers(name, value) for name, value in named.items()]
    if len({len(value) for value in values}) > 1:
        raise ValueError(f"{', '.join(named)} must all have one entry for each request.")
    return values


def _table(req_to_token: Tensor, b_req_idx: Tensor, seq_lens: Tensor) -> Tensor:
    rows = host_integers("b_req_idx", b_req_idx)
    require_tensor("req_to_token", req_to_token)
    if req_to_token.dim() != 2:
        raise ValueError(f"req_to_token must be [rows, tokens], not {list(req_to_token.shape)}.")
    if ((rows < 0) | (rows >= len(req_to_token))).any():
        raise ValueError(f"b_req_idx must name one of req_to_token's {len(req_to_token)} rows.")
    return req_to_token[rows, : max(largest(seq_lens), 0)]


def _consecutive(
    firsts: Tensor, seq_lens: Tensor, new: Tensor, starts: Tensor | None, device: torch.device
) -> Batch:
    """Describe requests whose tokens lie in consecutive slots, from `firsts`."""
    table = firsts[:, None] + torch.arange(max(largest(seq_lens), 0))
    return make_batch(table, seq_lens, 1, new, starts, device=device)
