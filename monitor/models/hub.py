"""This module loads models from the hub or a folder, with only safetensors and no remote code."""

import threading
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from monitor.domain.errors import WorkError
from monitor.domain.text import one_line
from monitor.models.batching import Batcher


@dataclass
class Loaded:
    """`Loaded` is a model with its tokenizer. Callers must hold `lock` to use either, since fast
    tokenizers are not thread-safe. Callers of `batcher` need not."""

    model: Any
    tokenizer: Any
    lock: threading.Lock = field(default_factory=threading.Lock)
    batcher: Batcher = field(init=False)

    def __post_init__(self) -> None:
        tokenizer, lock = self.tokenizer, self.lock

        def pad(windows: list[Any]) -> Any:
            with lock:
                return tokenizer.pad(windows, return_tensors="pt")

        self.batcher = Batcher(self.model, pad)

    @property
    def context(self) -> int:
        """Return the most tokens that the model takes at once."""
        positions = getattr(self.model.config, "max_position_embeddings", None) or 1 << 20
        return int(min(positions, self.tokenizer.model_max_length))


_SPECIAL_TOKENS = ("bos_token_id", "eos_token_id", "pad_token_id")
_loaded: WeakValueDictionary[tuple[str | None, ...], Loaded] = WeakValueDictionary()
_loading = threading.Lock()


def load(auto_class: str, name: str, revision: str | None = None, device: str = "auto") -> Loaded:
    """Return the model's one shared copy, which stays in memory while anything refers to it."""
    key = (auto_class, name, revision, device)
    if (loaded := _loaded.get(key)) is not None:
        return loaded  # A loaded model must not wait for another's download.
    with _loading:
        if (loaded := _loaded.get(key)) is None:
            loaded = _loaded[key] = _read(auto_class, name, revision, device)
        return loaded


def _read(auto_class: str, name: str, revision: str | None, device: str) -> Loaded:
    import huggingface_hub
    import transformers

    from monitor.betting.witnesses.device import pick_device

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    huggingface_hub.logging.set_verbosity_error()
    target = pick_device(device)
    options = {"revision": revision, "trust_remote_code": False}
    # Half precision is slow on most CPUs.
    dtype = "auto" if target.type == "cuda" else "float32"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
        model = getattr(transformers, auto_class).from_pretrained(
            name, use_safetensors=True, dtype=dtype, **options
        )
        model = model.to(target).eval()
    except Exception as error:  # The hub and each model class raise different kinds.
        raise WorkError(
            f"cannot load the model {name} ({one_line(str(error))}); check the name, "
            "the network, and that it has safetensors weights"
        ) from None
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    if auto_class == "AutoModelForCausalLM":
        # `generate` would fill in the model's own penalties and sampling, unasked.
        tokens = {name: getattr(model.generation_config, name) for name in _SPECIAL_TOKENS}
        model.generation_config = transformers.GenerationConfig(**tokens)
    return Loaded(model, tokenizer)
