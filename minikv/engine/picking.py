"""From a step's logits to its result: what the device picks, and what is left to the host."""

from collections.abc import Container, Mapping, Sequence
from numbers import Integral

from torch import Tensor

from ..kernels.sampling.reference import Sampling
from .attention import depths
from .request import Sample
from .sampling import NOT_NUMBERS
from .step import Chunk, Output, StepResult

Path = tuple[list[int], list[int]]  # the nodes of a chunk that were kept, and the new tokens


class Picker:
    """The device picks a token for each of `rows` by its `samplings`, and they go into `tokens`.

    A *node* is a token whose successor may be wanted: a chunk's last, or any of a draft tree.
    """

    def __init__(
        self, chunks: list[Chunk], logits: Tensor, samplers: Mapping[int, Sequence[Sample]],
        stop_tokens: Container[int],
    ) -> None:  # fmt: skip
        self.chunks, self.logits, self.stop_tokens = chunks, logits, stop_tokens
        self.rows: list[int] = []
        self.samplings: list[Sampling] = []
        self.tokens: list[int] = []
        self._samplers, self._firsts, end = samplers, {}, 0
        for chunk in chunks:
            end += chunk.num_logits
            levels = depths(chunk)
            self._firsts[chunk.request_id] = len(self.rows), end - len(levels)
            for pick in chunk.picks:
                self.rows += range(end - len(levels), end)
                self.samplings += [pick.samplings[depth] for depth in levels]

    def logits_at(self, chunk: Chunk, node: int) -> Tensor:
        return self.logits[self._firsts[chunk.request_id][1] + node]

    def choose(self, chunk: Chunk, node: int = 0, pick: int = 0) -> int:
        """Return the token after a node, or raise what the request is to fail with."""
        if not chunk.picks[pick].on_host:
            if (token := self.tokens[self._firsts[chunk.request_id][0] + pick + node]) < 0:
                raise ValueError(NOT_NUMBERS)
            return token
        logits = self.logits_at(chunk, node).clone()  # it may change them, and forks share them
        given = self._samplers[chunk.request_id][pick](logits)
        number = given.item() if isinstance(given, Tensor) and given.numel() == 1 else given
        if not isinstance(number, Integral) or not 0 <= int(number) < len(logits):
            raise ValueError(
                f"The sampler gave {given!r}, not a token from 0 to {len(logits) - 1}."
            )
        return int(number)

    def result(self, verified: Mapping[int, Path | Exception]) -> StepResult:
        """`verified` has what came of each draft tree. Every other pick takes one token."""
        result = StepResult({}, {})
        for chunk in self.chunks:
            outcome, picks = verified.get(chunk.request_id), range(len(chunk.picks))
            result.outputs[chunk.request_id] = [self._output(chunk, i, outcome) for i in picks]
            if chunk.targets:
                end = self._firsts[chunk.request_id][1] + 1
                logprobs = self.logits[end - chunk.num_logits : end].log_softmax(1)
                chosen = logprobs[range(chunk.num_logits), list(chunk.targets)]
                result.scores[chunk.request_id] = chosen.tolist()
        return result

    def _output(self, chunk: Chunk, pick: int, outcome: Path | Exception | None) -> Output:
        try:
            outcome = outcome or ([0], [self.choose(chunk, 0, pick)])
        except Exception as error:  # a request fails alone
            outcome = error
        if isinstance(outcome, Exception):
            return Output([], error=outcome)
        nodes, tokens = outcome
        if (count := chunk.picks[pick].num_logprobs) is None:
            return Output(tokens)
        rows = [self.logits_at(chunk, node).log_softmax(0) for node in nodes]
        tops = [row.topk(min(count, len(row))) for row in rows]
        return Output(
            tokens,
            [float(row[token]) for row, token in zip(rows, tokens, strict=True)],
            [dict(zip(top.indices.tolist(), top.values.tolist(), strict=True)) for top in tops],
        )
