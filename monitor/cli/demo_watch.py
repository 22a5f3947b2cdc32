"""The demo sets its policy up as `watch` does, but with so few prompts that a laptop is quick."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml
from rich.console import Console

from monitor.cli.demo_servers import PAIRS, WATCHED
from monitor.cli.printing import progress, say
from monitor.store.database import Database
from monitor.workflows.watch.setup import Wish, set_up

PROMPTS = (
    "Describe a lighthouse in one sentence.",
    "In one sentence, why is the sky blue?",
    "Give one short tip for sleeping well.",
    "Name a musical instrument.",
)
FRESH_DRAWS = 64


@dataclass
class _Narrator:
    console: Console

    def say(self, text: str) -> None:
        pass

    def agree(self, calls: int, dollars: float | None) -> None:
        say(
            f"\nLearning how it answers {len(PROMPTS)} prompts, in {calls} calls.",
            "bold",
            self.console,
        )

    @contextmanager
    def progress(self, total: int) -> Iterator[Callable[[int], None]]:
        with progress("calls", total) as advance:
            yield advance


def write_policy(path: Path, url: str, database: Database, console: Console) -> None:
    (prompts := path.with_name("prompts.txt")).write_text("\n".join(PROMPTS))
    endpoint = {"api": "openai", "url": f"{url}/v1", "model": WATCHED, "concurrency": 2 * PAIRS}
    routes = [{"type": "webhook", "url": f"{url}/hook"}]
    wish = Wish(endpoint, routes, prompts, None, 10_000, path, FRESH_DRAWS)
    policy = set_up(wish, database, _Narrator(console)).document.data
    path.write_text(yaml.safe_dump(policy | {"schedule": {"every": "1s", "pairs": PAIRS}}))
