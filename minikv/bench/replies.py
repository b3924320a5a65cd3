"""A job for an engine, and the check that a contender's replies to it are the model's."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .results import WrongResultError

SCORED = 8  # replies of each contender, spread evenly over the job
# How far behind the likeliest a token may be, in standard deviations of the logits. Two bfloat16
# models' logits differ by up to 0.05 of one on average, and a random token is about 4 behind.
NEAR_TIE = 0.25
UNLIKELY = 4.5  # standard deviations, for sampled replies as a whole

Replies = list[list[int]]


class Job(NamedTuple):
    name: str
    prompts: list[list[int]]
    lengths: list[int]  # of the replies. No token stops one early.
    temperature: float = 0.0
    top_p: float = 1.0


@torch.no_grad()
def check_replies(name: str, replies: Replies, job: Job, rival: Any) -> None:
    """After a near tie two right replies part ways, so each is scored on its own tokens."""
    if list(map(len, replies)) != job.lengths:
        raise WrongResultError(f"{name} gave replies of the wrong lengths for {job.name}.")
    pairs, excess, variance = list(zip(job.prompts, replies, strict=True)), 0.0, 0.0
    for prompt, reply in pairs[:: max(len(pairs) // SCORED, 1)]:
        ids = torch.tensor([prompt + reply], device=rival.device)
        logits = rival(ids[:, :-1], logits_to_keep=len(reply)).logits[0].float()
        chosen = logits.gather(1, ids[0, len(prompt) :, None])[:, 0]
        least, mean, spread = _expected(logits, job)
        if not (least - chosen < NEAR_TIE * logits.std(1)).all():
            what = "outside top-p" if job.temperature else "not the likeliest"
            raise WrongResultError(f"{name} chose a token that is {what} for {job.name}.")
        excess, variance = excess + float((chosen - mean).sum()), variance + float(spread.sum())
    if job.temperature and not abs(excess) < UNLIKELY * variance**0.5:
        raise WrongResultError(f"{name}'s tokens do not follow the model's odds for {job.name}.")


def _expected(logits: Tensor, job: Job) -> tuple[Tensor, Tensor, Tensor]:
    """Return the least logit that may be chosen at each place, and a draw's mean and variance."""
    if not job.temperature:
        return logits.amax(1), logits.amax(1), logits.new_zeros(1)
    ranked = logits.sort(descending=True).values
    odds = (ranked / job.temperature).softmax(1)
    kept = (odds.cumsum(1) - odds < job.top_p) | (job.top_p == 1)
    odds = odds * kept / (odds * kept).sum(1, keepdim=True)
    mean = (odds * ranked).sum(1)
    least = ranked.where(kept, torch.inf).amin(1)
    return least, mean, (odds * (ranked - mean[:, None]) ** 2).sum(1)
