"""Small checkpoints written by transformers, and ways to look at an engine."""

import copy
import json

import torch

SETTINGS = {
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 24,  # not hidden_size / heads, so that it must be read
    "hidden_size": 48,
    "intermediate_size": 80,
    "vocab_size": 256,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-2,
    "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
    "eos_token_id": None,
}


def reference_llama(family="llama", **changes):
    """transformers' own initial weights are so small that attention would hardly matter."""
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model(family, **copy.deepcopy(SETTINGS | changes))
    model = AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    generator = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        noise = torch.randn(weight.shape, generator=generator)
        weight.copy_(1 + noise / 4 if weight.dim() == 1 else noise * weight.shape[1] ** -0.5)
    return model


def byte_tokenizer(kind="byte level"):
    """Return a tokenizer with a token for each byte, in the manner of SmolLM2 or of Llama 2."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    if kind == "byte level":
        symbols = sorted(pre_tokenizers.ByteLevel.alphabet())
        tokenizer = Tokenizer(models.BPE({s: i for i, s in enumerate(symbols)}, merges=[]))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
    else:
        symbols = [chr(byte) if 32 <= byte < 127 else f"<0x{byte:02X}>" for byte in range(256)]
        vocabulary = {s: i for i, s in enumerate(symbols)}
        tokenizer = Tokenizer(models.BPE(vocabulary, merges=[], byte_fallback=True))
        steps = [decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
        tokenizer.decoder = decoders.Sequence(steps)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer)


def token_ids(count, seed=0):
    return torch.randint(256, (count,), generator=torch.Generator().manual_seed(seed)).tolist()


def logits_of(reference, tokens):
    """Return transformers' logits after each token, computed on the CPU with no cache."""
    return reference(torch.tensor([tokens]), use_cache=False).logits[0]


def assert_logits(got, wanted):
    """The logits are about 1 in size; two layers of float32 move them by a few millionths."""
    torch.testing.assert_close(got.cpu(), wanted, rtol=0, atol=3e-5)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def ownership(engine):
    """Return who has which page, having checked that it adds up."""
    table = engine.table
    table.check()
    return copy.deepcopy((table.pages, table.seq_lens, sorted(table.allocator.free_pages())))
