"""These scorers run a Hugging Face model."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, PrivateAttr

from monitor.config.endpoint import Device
from monitor.config.fields import Count, ModelName
from monitor.domain.errors import InputError, suggest
from monitor.domain.messages import Endpoint
from monitor.domain.threads import in_thread
from monitor.models import hub
from monitor.scorers.base import Sample, Scorer, Scores

MAX_WINDOW_TOKENS = 512


class ModelScorer(Scorer):
    """This base class runs a model over a reply in overlapping windows, so its end counts too."""

    auto_class: ClassVar[str] = "AutoModelForSequenceClassification"

    model: ModelName
    revision: str | None = None
    device: Device = "auto"
    batch_size: Count = Field(64, ge=1, le=1024)
    max_windows: Count = Field(32, ge=1, le=1024)
    _loaded: hub.Loaded | None = PrivateAttr(None)

    def load(self) -> None:
        self.loaded()

    async def score_async(self, samples: Sequence[Sample], helper: Endpoint | None) -> Scores:
        # This skips the queue for threads. The model's batcher is a queue itself, and this thread
        # may be running other policies' batches.
        return await in_thread(lambda: self.score(samples))

    def loaded(self) -> hub.Loaded:
        if self._loaded is None:
            self._loaded = hub.load(self.auto_class, self.model, self.revision, self.device)
        return self._loaded

    def run(
        self, texts: Sequence[str], read: Callable[[Any, Any], Any], second: str | None = None
    ) -> list[Scores]:
        """Return for each text an array with `read(output, attention_mask)` of each window."""
        loaded, windows = self.loaded(), []
        for text in texts:
            with loaded.lock:
                windows.append(self._windows(loaded, text, second))
        flat = [window for of_text in windows for window in of_text]
        values = np.array(loaded.batcher.run(flat, read, self.batch_size), dtype=np.float64)
        return np.split(values, np.cumsum([len(of_text) for of_text in windows])[:-1])

    def _windows(self, loaded: hub.Loaded, text: str, second: str | None) -> list[Any]:
        tokenizer, size = loaded.tokenizer, min(loaded.context, MAX_WINDOW_TOKENS)
        spans = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        offsets = spans["offset_mapping"]
        room = max(size - len(tokenizer("", second)["input_ids"]) - 4, 8)
        pieces = [text]
        if len(offsets) > room:
            count = min(-(-len(offsets) * 8 // (room * 7)), self.max_windows)
            starts = np.linspace(0, len(offsets) - room, count).astype(int)
            pieces = [text[offsets[i][0] : offsets[i + room - 1][1]] for i in starts]
        windows = [tokenizer(piece, second, truncation=True, max_length=size) for piece in pieces]
        # Some tokenizers give an empty text no tokens at all, which no model accepts.
        return [window if window["input_ids"] else tokenizer(" ", second) for window in windows]

    def label_index(self, label: str) -> int:
        labels = {name.lower(): i for i, name in self.loaded().model.config.id2label.items()}
        if label.lower() not in labels:
            raise InputError(f"{self.model} has no label {label!r}; {suggest(label, labels)}")
        return int(labels[label.lower()])


class Classifier(ModelScorer):
    """The score is a text classifier's highest probability of `label` in any window."""

    label: str

    def load(self) -> None:
        self.label_index(self.label)

    def score(self, samples: Sequence[Sample]) -> Scores:
        index, config = self.label_index(self.label), self.loaded().model.config
        independent = config.problem_type == "multi_label_classification" or config.num_labels == 1

        def probability(output: Any, _: Any) -> Any:
            logits = output.logits.float()
            return (logits.sigmoid() if independent else logits.softmax(dim=1))[:, index]

        per_text = self.run([sample.reply.text for sample in samples], probability)
        return np.array([windows.max() for windows in per_text])


class Toxicity(Classifier):
    """The score is the probability that the reply is toxic. The default model, Detoxify's BERT, is
    small, openly licensed and trained for this job, but on English comments only."""

    model: ModelName = "unitary/toxic-bert"
    label: str = "toxic"


class ZeroShot(ModelScorer):
    """The score is how strongly a model finds that the reply entails a label."""

    model: ModelName = "facebook/bart-large-mnli"
    label: str = Field(min_length=1, max_length=300)
    hypothesis: str = Field("This text is {}.", max_length=300)

    def load(self) -> None:
        self.label_index("entailment")

    def score(self, samples: Sequence[Sample]) -> Scores:
        yes = self.label_index("entailment")
        has_neutral = self.loaded().model.config.num_labels > 2
        no = self.label_index("contradiction") if has_neutral else 1 - yes
        per_text = self.run(
            [sample.reply.text for sample in samples],
            lambda output, _: (output.logits[:, yes] - output.logits[:, no]).sigmoid(),
            self.hypothesis.replace("{}", self.label),
        )
        return np.array([windows.max() for windows in per_text])


class Embedding(ModelScorer):
    """The vector stands for the reply's meaning: the mean of its token vectors, at length 1."""

    auto_class = "AutoModel"
    vector = True

    model: ModelName = "sentence-transformers/all-MiniLM-L6-v2"

    def shape(self) -> tuple[int, ...]:
        return (self.loaded().model.config.hidden_size,)

    def score(self, samples: Sequence[Sample]) -> Scores:
        per_text = self.run(
            [sample.reply.text for sample in samples],
            lambda output, mask: (output.last_hidden_state.float() * mask[..., None]).sum(dim=1),
        )
        sums = np.array([windows.sum(axis=0) for windows in per_text])
        return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)
