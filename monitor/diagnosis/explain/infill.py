"""This module has T5 or BART write other words in place of masked ones."""

from collections import defaultdict
from typing import Any

from monitor.domain.errors import InputError
from monitor.models import hub
from monitor.scorers.base import words

DEFAULT_INFILLER = "google-t5/t5-small"
CONTEXT_CHARS = 240
MAX_WORDS = 3
MAX_TOKENS = 8
STEM_LETTERS = 5
_SENTINEL = "<extra_id_0>"
_WORD_MARKS = ("▁", "Ġ")


def _stem(word: str) -> str:
    return word.lower().removesuffix("s")[:STEM_LETTERS]


class ModelInfiller:
    """A `ModelInfiller` decodes greedily, and lets no word begin as a masked word does.

    Left alone, a good infiller restores what was masked, which is no edit. The decoder is also
    started inside the gap, since T5's released weights otherwise tend to translate the text.
    """

    def __init__(self, name: str = DEFAULT_INFILLER) -> None:
        self.name = name
        self._loaded: hub.Loaded | None = None

    def load(self) -> hub.Loaded:
        """Load the model if that has not been done. Call it before any call is paid for."""
        if self._loaded:
            return self._loaded
        import torch

        loaded = hub.load("AutoModelForSeq2SeqLM", self.name)
        with loaded.lock:
            vocabulary: dict[str, int] = loaded.tokenizer.get_vocab()
        self._has_sentinel = _SENTINEL in vocabulary
        if not self._has_sentinel and not loaded.tokenizer.mask_token:
            raise InputError(f"--infiller {self.name}: has no mask token; use a T5 or BART model")
        self._starts_word = torch.zeros(loaded.model.config.vocab_size, dtype=torch.bool)
        self._continues_word = self._starts_word.clone()
        self._spellings: defaultdict[str, list[int]] = defaultdict(list)
        for piece, index in vocabulary.items():
            if piece.startswith(_WORD_MARKS) and piece[1:].isalnum() and piece[1:].isascii():
                self._spellings[_stem(piece[1:])].append(index)
        self._starts_word[[i for indexes in self._spellings.values() for i in indexes]] = True
        inner = (piece for piece in vocabulary if piece.isalnum() and piece.isascii())
        self._continues_word[[vocabulary[piece] for piece in inner]] = True
        self._loaded = loaded
        return loaded

    def fill(self, before: str, masked: str, after: str) -> str:
        """Return text to stand between `before` and `after` in place of `masked`."""
        import torch

        loaded = self.load()
        with loaded.lock, torch.inference_mode():
            text = self._decode(loaded, before[-CONTEXT_CHARS:], masked, after[:CONTEXT_CHARS])
        return text[:1].upper() + text[1:] if masked[0].isupper() and not before else text

    def _decode(self, loaded: hub.Loaded, before: str, masked: str, after: str) -> str:
        import torch

        model, tokenizer = loaded.model, loaded.tokenizer
        mask = _SENTINEL if self._has_sentinel else tokenizer.mask_token
        inputs = tokenizer(before + mask + after, return_tensors="pt", truncation=True)
        encoded = model.get_encoder()(**inputs.to(model.device))
        # T5 writes only the gap. BART writes the whole text, so it is given all before the gap.
        lead = tokenizer(_SENTINEL if self._has_sentinel else before.rstrip())["input_ids"][:-1]
        lead = [model.config.decoder_start_token_id, *lead]
        neighbors = [*words(before)[-1:], *words(after)[:1]]
        allowed = self._starts_word & ~self._banned_tokens(tokenizer, [*words(masked), *neighbors])
        room = min(len(words(masked)), MAX_WORDS)
        tokens: list[int] = []
        while len(tokens) < MAX_TOKENS:
            output = model(
                encoder_outputs=encoded,
                decoder_input_ids=torch.tensor([lead + tokens], device=model.device),
                use_cache=False,
            )
            logits = output.logits[0, -1].float().cpu()
            token = int((logits if tokens else logits.masked_fill(~allowed, -torch.inf)).argmax())
            if allowed[token] and room:
                room -= 1
            elif not (tokens and self._continues_word[token]):
                break
            tokens.append(token)
        return str(tokenizer.decode(tokens)).strip()

    def _banned_tokens(self, tokenizer: Any, banned: list[str]) -> Any:
        """Return a mask of the tokens that are a form of a banned word, or its first piece."""
        mask = self._starts_word.new_zeros(self._starts_word.shape)
        for word in banned:
            mask[self._spellings.get(_stem(word), [])] = True
            for form in (word, word.title(), word.upper()):
                mask[tokenizer(f" {form}", add_special_tokens=False)["input_ids"][:1]] = True
        return mask
