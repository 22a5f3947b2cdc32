"""`slices` finds where two models differ: in a corpus, in a file's pairs, or in an incident."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monitor.config.endpoint import Device, LiveSpec
from monitor.config.load import read_policy_file
from monitor.datasets.corpus import read_corpus
from monitor.diagnosis.likelihood.base import ProgressBar
from monitor.diagnosis.likelihood.sources import find_sources, is_yaml, open_models
from monitor.diagnosis.sampling import CallBudget
from monitor.diagnosis.slices.labels import judge_labels
from monitor.domain.messages import Pair
from monitor.incident.diagnoses import slice_incident
from monitor.incident.evidence import incident_epoch
from monitor.store import incidents
from monitor.store.database import Database


@dataclass(frozen=True)
class Slicer:
    """A `Slicer` has the settings for any kind of input. It imports torch only once the input has
    been read, so that an error in that shows at once."""

    encoder: str
    device: Device
    seeds: range
    judge: LiveSpec | None
    budget: CallBudget
    progress: ProgressBar

    def of_corpus(
        self,
        sources: Sequence[str],
        path: Path,
        columns: Mapping[str, str],
        encoding: str | None,
        generations: int,
        cache_folder: Path | None,
    ) -> dict[str, Any]:
        located, texts = find_sources(sources, self.device), read_corpus(path, columns, encoding)
        from monitor.diagnosis.slices.corpus import Corpus, slice_corpus
        from monitor.diagnosis.slices.encoder import Encoder

        corpus = Corpus.of(str(path), texts, self.seeds[0])
        with open_models(located, self.budget, cache_folder) as (models, cache):
            encoder = Encoder(self.encoder, self.device)
            return self._labelled(
                slice_corpus(corpus, models, cache, encoder, self.seeds, generations, self.progress)
            )

    def of_pairs(self, pairs: Sequence[Pair], behavior: str) -> dict[str, Any]:
        from monitor.diagnosis.slices.encoder import Encoder
        from monitor.diagnosis.slices.prompts import slice_prompts

        encoder = Encoder(self.encoder, self.device)
        return self._labelled(slice_prompts(pairs, behavior, encoder, self.seeds, self.progress))

    def of_incident(
        self, state: str, policy: str, number: int | None, behavior: str | None
    ) -> dict[str, Any]:
        """Slice the epoch with this `number`, and store the result for its report. `policy` is a
        name or a file."""
        name = read_policy_file(Path(policy)).policy.name if is_yaml(policy) else policy
        with closing(Database(state, create=False)) as database:
            with database.read() as connection:
                epoch = incident_epoch(connection, name, number)
            result = slice_incident(database, name, epoch, behavior, self.of_pairs)
            with database.write() as connection:
                incidents.save_diagnosis(connection, name, epoch.number, {"slices": result})
        return result

    def _labelled(self, result: dict[str, Any]) -> dict[str, Any]:
        if self.judge and result["slices"]:
            result["notes"] += judge_labels(result["slices"], self.judge, self.budget)
        return result | {"calls": self.budget.calls}
