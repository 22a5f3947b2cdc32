"""This module keeps costly results on disk, so that a stopped run can resume."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from safetensors.numpy import load, save

from monitor.diagnosis.likelihood.base import LanguageModel, Progress, TextLikelihood
from monitor.diagnosis.sampling import RESUME_SECONDS
from monitor.domain.errors import InputError, WorkError
from monitor.domain.messages import digest

KEEP_SECONDS = 30 * 86400
_CHUNK = 512

Arrays = dict[str, np.ndarray]


class Cache:
    """A `Cache` stores arrays by model and key. A server's results are kept only until a run
    finishes, or for a day, since the next run is about the model as it is then."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "likelihoods.sqlite"
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._db = sqlite3.connect(self.path, timeout=60, isolation_level=None)
            self._db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS results"
                " (model TEXT, key TEXT, expires REAL, arrays BLOB, PRIMARY KEY (model, key))"
            )
            self._db.execute("DELETE FROM results WHERE expires < ?", [time.time()])
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"{self.path}: cannot be used ({error}); delete it, or pass another --cache"
            ) from None

    def get(self, model: LanguageModel, key: object) -> Arrays | None:
        query = "SELECT arrays FROM results WHERE model = ? AND key = ?"
        row = self._db.execute(query, [model.identity, digest(key)]).fetchone()
        return load(row[0]) if row else None

    def put(self, model: LanguageModel, key: object, arrays: Arrays) -> None:
        expires = time.time() + (KEEP_SECONDS if model.is_local else RESUME_SECONDS)
        data = save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
        row = [model.identity, digest(key), expires, data]
        self._db.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?)", row)

    def score(
        self, model: LanguageModel, texts: Sequence[str], progress: Progress = lambda done: None
    ) -> Iterator[TextLikelihood]:
        """Yield the scores of non-empty texts, in order. Only those not yet known are computed."""
        for start in range(0, len(texts), _CHUNK):
            chunk = texts[start : start + _CHUNK]
            stored = {text: self.get(model, ["score", text]) for text in chunk}
            known = {text: TextLikelihood(**arrays) for text, arrays in stored.items() if arrays}
            wanted = [text for text in dict.fromkeys(chunk) if text not in known]
            progress(len(chunk) - len(wanted))
            for index, scored in model.score(wanted) if wanted else ():
                known[wanted[index]] = scored
                self.put(model, ["score", wanted[index]], vars(scored))
                progress(1)
            yield from (known[text] for text in chunk)

    def generate(
        self,
        model: LanguageModel,
        prompts: Sequence[str],
        max_tokens: int,
        seed: int,
        progress: Progress = lambda done: None,
    ) -> list[str]:
        """Return a continuation of each prompt. The same arguments give the same texts again."""
        texts = []
        for start in range(0, len(prompts), 64):
            chunk = prompts[start : start + 64]
            key = ["generate", chunk, max_tokens, seed, start]
            if (arrays := self.get(model, key)) is None:
                made = model.generate(chunk, max_tokens, int(digest(key)[:15], 16))
                encoded = (text.encode("utf-8", "replace") for text in made)
                arrays = {str(i): np.frombuffer(data, np.uint8) for i, data in enumerate(encoded)}
                self.put(model, key, arrays)
            texts += [arrays[str(i)].tobytes().decode() for i in range(len(chunk))]
            progress(len(chunk))
        return texts

    @contextmanager
    def run(self, models: Sequence[LanguageModel]) -> Iterator[None]:
        """Wrap a run. An error or Ctrl-C says what was kept, and success forgets servers' work."""
        try:
            yield
        except (WorkError, KeyboardInterrupt) as error:
            raise WorkError(
                f"{str(error) or 'interrupted'}\nthe work so far is kept in {self.path}; "
                "run the same command to go on"
            ) from None
        except sqlite3.Error as error:
            raise WorkError(f"{self.path}: {error}; free some space, or delete it") from None
        served = [[model.identity] for model in models if not model.is_local]
        self._db.executemany("DELETE FROM results WHERE model = ?", served)

    def close(self) -> None:
        self._db.close()
