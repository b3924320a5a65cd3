"""A model's sizes, and the refusal of any model that `llama.py` would run wrongly."""

from dataclasses import dataclass
from typing import Any


class ModelError(RuntimeError):
    """The model cannot be found, cannot be read, or is of a kind that minikv does not run."""


# Settings in config.json that change the computation, with the only value that is implemented.
IMPLEMENTED = {
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "rope_interleaved": False,
    "partial_rotary_factor": 1,
    "sliding_window": None,
    "quantization_config": None,
    "auto_map": None,
}


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    layers: int
    heads: int
    kv_heads: int
    width: int  # of one head
    hidden_size: int
    mlp_size: int
    vocab_size: int
    context: int  # the most positions that the model was trained for
    rope_theta: float = 10_000.0
    norm_eps: float = 1e-6
    tied_embeddings: bool = False
    stop_tokens: tuple[int, ...] = ()


def read_config(settings: dict[str, Any]) -> ModelConfig:
    """Turn the contents of a Hugging Face config.json into a ModelConfig, or refuse it by name."""
    kind = settings.get("model_type")
    names = settings.get("architectures") or ["LlamaForCausalLM" if kind == "llama" else kind]
    if kind != "llama" or names != ["LlamaForCausalLM"]:
        raise ModelError(f"minikv runs LlamaForCausalLM, not {names[0]} (model_type {kind!r}).")
    # transformers 4 calls this block rope_scaling, and transformers 5 rope_parameters.
    rope = settings.get("rope_scaling") or settings.get("rope_parameters") or {}
    if not isinstance(rope, dict):
        rope = {"rope_type": rope}
    variant = rope.get("rope_type", rope.get("type", "default"))
    if variant != "default":
        raise ModelError(f"minikv does not implement the RoPE variant {variant!r}.")
    settings = {name: value for name, value in (settings | rope).items() if value is not None}
    for name, implemented in IMPLEMENTED.items():
        if settings.get(name, implemented) != implemented:
            raise ModelError(f"minikv does not implement {name} = {settings[name]!r}.")

    def size(name: str, default: int | None = None) -> int:
        value = settings.get(name, default)
        if not isinstance(value, int) or value < 1:
            raise ModelError(f"config.json must give {name} as a positive integer, not {value!r}.")
        return value

    def number(name: str, default: float) -> float:
        value = settings.get(name, default)
        if not isinstance(value, int | float) or not value > 0:
            raise ModelError(f"config.json must give {name} as a positive number, not {value!r}.")
        return value

    heads = size("num_attention_heads")
    kv_heads = size("num_key_value_heads", heads)
    width = size("head_dim", size("hidden_size") // heads)
    if heads % kv_heads:
        raise ModelError(f"{heads} query heads cannot be shared among {kv_heads} KV heads.")
    if width % 2:
        raise ModelError(f"RoPE needs an even head_dim, not {width}.")
    stop = settings.get("eos_token_id", [])
    stop_tokens = tuple(stop) if isinstance(stop, list) else (stop,)
    if not all(isinstance(token, int) for token in stop_tokens):
        raise ModelError(f"eos_token_id must be a token id or a list of them, not {stop!r}.")
    return ModelConfig(
        layers=size("num_hidden_layers"),
        heads=heads,
        kv_heads=kv_heads,
        width=width,
        hidden_size=size("hidden_size"),
        mlp_size=size("intermediate_size"),
        vocab_size=size("vocab_size"),
        context=size("max_position_embeddings", 2048),
        rope_theta=number("rope_theta", 10_000.0),
        norm_eps=number("rms_norm_eps", 1e-6),
        tied_embeddings=settings.get("tie_word_embeddings", False),
        stop_tokens=stop_tokens,
    )
