"""Find a model in a folder or on the Hugging Face Hub, and read it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from .config import ModelConfig, ModelError, read_config
from .llama import Llama

FILES = ["*.json", "model*.safetensors", "*.jinja", "tokenizer.model", "merges.txt"]
INDEX = "model.safetensors.index.json"
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def find_model(name: str | Path, *, download: bool = True) -> Path:
    """Return the folder that holds a model. A model that is already here needs no network."""
    if folder := _local_folder(name):
        return folder
    import huggingface_hub as hub

    name = str(name)
    with suppress(OSError, ValueError):
        folder = Path(hub.snapshot_download(name, allow_patterns=FILES, local_files_only=True))
        needed = [folder / "config.json", folder / "tokenizer.json", *_shards(folder)]
        if all(path.exists() for path in needed):
            return folder
    if not download:
        raise ModelError(f"{name} has not been downloaded yet.")
    with _downloading(name):
        # The config comes first, so that a refusal does not cost gigabytes.
        read_config(_read_json(Path(hub.hf_hub_download(name, "config.json"))))
        return Path(hub.snapshot_download(name, allow_patterns=FILES))


def find_config(name: str | Path) -> ModelConfig:
    """Return a model's config, or refuse the model. Nothing but config.json is read or fetched."""
    if folder := _local_folder(name):
        return read_config(_read_json(folder / "config.json"))
    import huggingface_hub as hub

    # The copy that is here comes first: fetching a newer one would hide the weights beside it.
    path = None
    with suppress(OSError, ValueError):
        path = hub.hf_hub_download(str(name), "config.json", local_files_only=True)
    with _downloading(str(name)):
        path = path or hub.hf_hub_download(str(name), "config.json")
    return read_config(_read_json(Path(path)))


def load_llama(folder: Path, dtype: torch.dtype, device: torch.device) -> Llama:
    config = load_config(folder)
    files = {}
    for shard in _shards(folder):
        try:
            file = safe_open(shard, framework="pt")
        except (OSError, SafetensorError) as error:
            raise ModelError(f"The weights in {shard} cannot be read: {error}.") from None
        files.update(dict.fromkeys(file.keys(), file))

    def read(name: str, *shape: int) -> Tensor:
        if name not in files:
            raise ModelError(f"The checkpoint in {folder} lacks {name}.")
        weight = files.pop(name).get_tensor(name)
        if weight.shape != shape:
            raise ModelError(f"{name} is {list(weight.shape)}; config.json implies {list(shape)}.")
        if not weight.is_floating_point() or weight.element_size() < 2:
            raise ModelError(f"{name} is quantised ({weight.dtype}), which minikv cannot read.")
        return weight.to(device, dtype)

    if config.tied_embeddings and HEAD in files and EMBEDDING in files:
        # Some checkpoints store a tied matrix twice. Only a head that differs is worth its memory.
        if torch.equal(files[HEAD].get_tensor(HEAD), files[EMBEDDING].get_tensor(EMBEDDING)):
            del files[HEAD]
        else:
            config = replace(config, tied_embeddings=False)
    model = Llama(config, read)
    if unused := [name for name in files if not name.endswith("rotary_emb.inv_freq")]:
        raise ModelError(f"The checkpoint holds {unused[0]}, which config.json has no use for.")
    return model


def load_config(folder: Path) -> ModelConfig:
    settings = _read_json(folder / "config.json")
    if (path := folder / "generation_config.json").exists():  # chat models add stop tokens here
        stop = _read_json(path).get("eos_token_id")
        settings |= {} if stop is None else {"eos_token_id": stop}
    return read_config(settings)


def load_tokenizer(folder: Path) -> Any:
    if not any((folder / name).exists() for name in ("tokenizer.json", "tokenizer.model")):
        raise ModelError(f"{folder} holds no tokenizer.json.")
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(folder)
    except Exception as error:  # the tokenizers library raises a bare Exception
        reason = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise ModelError(f"The tokenizer in {folder} cannot be read: {reason}.") from None


def _local_folder(name: str | Path) -> Path | None:
    """Return the folder that `name` names, or None if it may be a name on the Hub."""
    if not isinstance(name, str | Path):
        raise TypeError(f"model must be a name or a folder, not {type(name).__name__}.")
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    if folder.exists() or str(name).startswith((".", "/", "~")) or isinstance(name, Path):
        raise ModelError(f"{name} is not a folder.")
    return None


@contextmanager
def _downloading(name: str) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # the Hub's client raises whatever its HTTP library does
        raise ModelError(
            f"{name!r} is not a folder and could not be downloaded from the Hugging Face Hub "
            f"({type(error).__name__}); check the name, your access to it and your network."
        ) from None


def _shards(folder: Path) -> list[Path]:
    if not (folder / INDEX).exists():
        return [folder / "model.safetensors"]
    files = _read_json(folder / INDEX).get("weight_map")
    if not isinstance(files, dict) or not all(isinstance(name, str) for name in files.values()):
        raise ModelError(f"{folder / INDEX} must have a weight_map from names to files.")
    return [folder / name for name in sorted(set(files.values()))]


def _read_json(path: Path) -> dict[str, Any]:
    try:
        contents = json.loads(path.read_bytes())
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise ModelError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(contents, dict):
        raise ModelError(f"{path} must hold a JSON object.")
    return contents
