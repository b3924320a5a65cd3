"""Handing fresh slots to the draft branches of many requests."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...parts import DEFAULT_PARTS, KernelParts
from ..batch import Integers, check_positive, host_integers
from ..runtime import Backend, choose_backend
from ..validate import index_tensor, require_tensor
from ..views import padded
from .kernel import draft_slots_kernel


class DraftSlots(NamedTuple):
    """Before drafting, the KV in slot sources[i] must be copied to slot targets[i]."""

    slots: Tensor  # [requests, branches, steps], int64: where each draft's KV goes
    sources: Tensor  # int64: by request, then by branch from 1, then by token of the last page
    targets: Tensor


class DraftPlan(NamedTuple):
    """What the host knows of a round. The tensors are [requests], int64, on the CPU."""

    rows: Tensor  # each request's row of the token table
    seq_lens: Tensor
    spans: Tensor
    fresh_lens: Tensor
    branches: int
    steps: int
    page_size: int

    @property
    def copy_lens(self) -> Tensor:
        return (self.branches - 1) * (self.seq_lens % self.page_size)


def assign_draft_slots(
    token_table: Tensor,
    seq_lens: Integers,
    fresh: Integers,
    branches: int,
    steps: int,
    page_size: int,
    *,
    parts: KernelParts = DEFAULT_PARTS,
    backend: str | None = None,
) -> DraftSlots:
    """Append each request's fresh slots to its row, in place, and share them among its branches.

    token_table: [requests, row_width], a slot for each position. `fresh` packs the requests' new
    slots end to end, as many as `branch_layout` says; each one's first complete its last page.
    """
    check_token_table("token_table", token_table)
    check_positive(branches=branches, steps=steps, page_size=page_size)
    lens = host_integers("seq_lens", seq_lens)
    if len(lens) != len(token_table):
        raise ValueError(f"token_table has {len(token_table)} requests, but seq_lens {len(lens)}.")
    layouts = [parts.branch_layout(n, branches, steps, page_size) for n in lens.tolist()]
    spans, fresh_lens = torch.tensor(layouts, dtype=torch.int64).reshape(len(lens), 2).T
    plan = DraftPlan(torch.arange(len(lens)), lens, spans, fresh_lens, branches, steps, page_size)
    check_plan(plan, token_table.shape[1])
    fresh = index_tensor("fresh", fresh, token_table.device)
    if len(fresh) != (needed := int(fresh_lens.sum())):
        raise ValueError(f"These branches need {needed} fresh slots, not {len(fresh)}.")
    if fresh.is_cpu and (fresh < 0).any():
        raise ValueError(f"fresh holds a negative slot, {int(fresh.min())}.")
    return run_plan(plan, token_table, fresh, parts, choose_backend(token_table.device, backend))


def check_token_table(name: str, table: Tensor) -> None:
    require_tensor(name, table)
    if table.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} must be int32 or int64, not {table.dtype}.")
    if table.dim() != 2:
        raise ValueError(f"{name} must be [requests, row_width], not {list(table.shape)}.")


def check_plan(plan: DraftPlan, row_width: int) -> None:
    """Every position that is written or read must lie in its request's row."""
    if (plan.seq_lens < 0).any():
        raise ValueError(f"seq_lens holds a negative number, {int(plan.seq_lens.min())}.")
    last_draft = (plan.branches - 1) * plan.spans + plan.steps
    ends = plan.seq_lens + torch.maximum(plan.fresh_lens, last_draft)
    if (ends > row_width).any():
        raise ValueError(
            f"Request {int(ends.argmax())} and its {plan.branches} branches need a row of "
            f"{int(ends.max())} slots, but the table's rows hold {row_width}."
        )


def run_plan(
    plan: DraftPlan, table: Tensor, fresh: Tensor, parts: KernelParts, backend: Backend
) -> DraftSlots:
    """Write all the rows, and only then read them: threads of one launch keep no order."""
    owners = torch.repeat_interleave(plan.fresh_lens)  # the request of each fresh slot
    positions = plan.seq_lens[owners] + torch.arange(len(owners)) - _starts(plan.fresh_lens)[owners]
    table[plan.rows[owners], positions] = fresh.to(table)

    copies = int(plan.copy_lens.sum())
    shapes = (len(plan.rows), plan.branches, plan.steps), (copies,), (copies,)
    result = DraftSlots(*(table.new_empty(shape, dtype=torch.int64) for shape in shapes))
    if backend == "torch":
        _read_with_twin(plan, table, result, parts)
    elif len(plan.rows):
        _read_with_kernel(plan, table.contiguous(), result, parts)
    return result


def _read_with_twin(plan: DraftPlan, table: Tensor, out: DraftSlots, parts: KernelParts) -> None:
    facts = plan.rows, plan.seq_lens, plan.spans, _starts(plan.copy_lens), plan.copy_lens.cumsum(0)
    for request, (row, seq_len, span, start, end) in enumerate(torch.stack(facts, 1).tolist()):
        out.slots[request], out.sources[start:end], out.targets[start:end] = parts.draft_slots_twin(
            table[row].long(), seq_len, span, plan.branches, plan.steps, plan.page_size
        )


def _read_with_kernel(plan: DraftPlan, table: Tensor, out: DraftSlots, parts: KernelParts) -> None:
    facts = plan.rows * table.shape[1], plan.seq_lens, plan.spans, _starts(plan.copy_lens)
    with torch.cuda.device_of(table):
        draft_slots_kernel[len(plan.rows), plan.branches](
            table,
            *(values.contiguous().to(table.device) for values in facts),
            *out,
            STEPS=plan.steps,
            PAGE_SIZE=plan.page_size,
            BLOCK=padded(max(plan.steps, plan.page_size)),
            draft_slots_step=parts.draft_slots_step,
        )


def _starts(lens: Tensor) -> Tensor:
    """Return where each piece starts when pieces of these lengths are packed end to end."""
    return lens.cumsum(0) - lens
