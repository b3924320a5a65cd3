"""A tiny Llama with random weights. It writes nonsense, quickly, and needs no download."""

from typing import Any

import torch
from torch import Tensor

from .config import ModelConfig
from .llama import Llama, ReadWeight

TINY = "tiny-random"
CHARACTERS = ["\N{REPLACEMENT CHARACTER}", "\n", *map(chr, range(32, 127))]
TINY_CONFIG = ModelConfig(
    layers=2,
    heads=6,
    kv_heads=2,
    width=16,
    hidden_size=64,
    mlp_size=128,
    vocab_size=len(CHARACTERS),
    context=8192,
)


def random_llama(
    config: ModelConfig = TINY_CONFIG,
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
    seed: int = 0,
) -> Llama:
    """Return a model with seeded random weights. The default is the one called tiny-random."""
    return Llama(config, random_weights(dtype, device, seed))


def random_weights(
    dtype: torch.dtype = torch.float32, device: torch.device | str = "cpu", seed: int = 0
) -> ReadWeight:
    generator = torch.Generator().manual_seed(seed)

    def draw(name: str, *shape: int) -> Tensor:
        noise = torch.randn(shape, generator=generator)
        weight = 1 + noise / 10 if "norm" in name else noise * shape[-1] ** -0.5
        return weight.to(device, dtype)

    return draw


def character_tokenizer() -> Any:
    """Return a tokenizer with one token for each printable ASCII character."""
    from tokenizers import Tokenizer, decoders, models
    from transformers import PreTrainedTokenizerFast

    vocabulary = {character: token for token, character in enumerate(CHARACTERS)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges=[], unk_token=CHARACTERS[0]))
    tokenizer.decoder = decoders.Fuse()
    template = (
        "{% for m in messages %}{{ m.content + '\\n' if m.role != 'user' else 'Q: ' + m.content + "
        "'\\nA:' }}{% endfor %}"
    )
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template)
