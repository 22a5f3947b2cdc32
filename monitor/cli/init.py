import math
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from monitor.cli.options import Json, assignments, naming_flags
from monitor.cli.pairfile import Encoding
from monitor.cli.printing import emit, out, say, table
from monitor.domain.errors import InputError, suggest
from monitor.domain.text import one_line
from monitor.files.output import write_atomically

_PAIRS_A_GROUP = 100
"""A healthy candidate needs about half this many pairs to show a group to be within tolerance."""


def shipped_policies() -> dict[str, Path]:
    """Return the shipped policies by name. A wheel has the `policies` folder in the package."""
    here = Path(__file__).parent
    folder = here / "shipped" if (here / "shipped").is_dir() else here.parents[1] / "policies"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def init(
    path: Annotated[
        Path, Argument(metavar="[PATH]", help="The file to write, or a folder for it.")
    ] = Path(),
    policy: Annotated[
        str, Option(metavar="NAME", help="The shipped policy to start from.")
    ] = "starter",
    show: Annotated[bool, Option("--list", help="List the shipped policies.")] = False,
    as_json: Json = False,
    from_logs: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Write one for this log. Twice for a batch's two files."),
    ] = None,
    column: Annotated[
        list[str] | None,
        Option(metavar="FIELD=NAME", help="For a log, such as reply=answer. Repeatable."),
    ] = None,
    encoding: Encoding = None,
    episodes: Annotated[
        bool, Option("--episodes", help="The log has an agent's episodes, though no outcomes.")
    ] = False,
) -> None:
    """Write a starter policy, or one for a log."""
    texts = {name: file.read_text(encoding="utf-8") for name, file in shipped_policies().items()}
    if show:
        purposes = {name: text.splitlines()[0].lstrip("# ") for name, text in texts.items()}
        if as_json:
            emit(purposes)
        else:
            out.print(table(["policy", "purpose"], purposes.items()))
        return
    if policy not in texts:
        raise InputError(f"--policy {policy}: is not shipped; {suggest(policy, texts)}")
    if path.suffix.lower() not in (".yaml", ".yml"):
        path /= "policy.yaml"
    if from_logs and policy != "starter":
        raise InputError("--from-logs chooses the behaviors itself; leave out --policy")
    if (column or encoding or episodes) and not from_logs:
        raise InputError("--column, --encoding and --episodes are about a log; add --from-logs")
    with _as_input_error(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    if from_logs:
        _for_log(path, from_logs, assignments("--column", column), encoding, episodes, as_json)
        return
    _write(path, texts[policy])
    if as_json:
        emit({"path": str(path)})
        return
    posted = texts[policy].count("{api: traffic}")
    first = "Put in your endpoints" if posted < 2 else "Choose its behaviors"
    say(f"Wrote {path}. {first}{', set SHIFTWATCH_TRAFFIC_TOKEN' * bool(posted)}, then:")
    say(f"  shiftwatch check {path} --probe\n  shiftwatch run {path}")


@contextmanager
def _as_input_error(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; choose another path") from None


def _write(path: Path, text: str) -> None:
    with _as_input_error(path):
        write_atomically(path, text, replace=False)


def _for_log(
    path: Path,
    files: list[Path],
    columns: dict[str, str],
    encoding: str | None,
    episodes: bool,
    as_json: bool,
) -> None:
    from monitor.workflows.init.from_logs import draft

    with naming_flags():
        text, loaded, warnings, groups = draft(path, files, columns, encoding, episodes=episodes)
    _write(path, text)
    prompts = loaded.prompts
    logged = [prompt.logged for prompt in prompts if prompt.logged]
    if as_json:
        about = {"prompts": len(prompts), "logged": bool(logged), "warnings": warnings}
        emit({"path": str(path), "behaviors": list(loaded.scorers), "groups": groups, **about})
        return
    calls, name = sum(bool(reply.tool_calls) for reply in logged), shlex.quote(str(path))
    if loaded.policy.prompts.episodes:
        say(f"Episodes: {len(prompts):,}. The opening of each is a task.")
        for warning in warnings:
            say(f"warning: {warning}", "yellow")
        say(f"Wrote {path}, which guards {', '.join(loaded.scorers)}. Write its agent.py, then:")
        say(f"  shiftwatch check {name} --probe\n  shiftwatch gate {name} --max-pairs 2000")
        return
    say(f"Prompts: {len(prompts):,}. With a reply: {len(logged):,}. With a tool call: {calls:,}.")
    for field, column in loaded.policy.prompts.columns.items():
        say(f"The column {column!r} is taken for {field}.")
    if loaded.policy.prompts.every_turn:
        say("Tools are called in mid-conversation, so every assistant turn gives a prompt.")
        say("To test a whole agent instead, add --episodes.")
    if groups:
        listed = one_line(", ".join(groups), 300)
        say(f"A gate tests each of these {len(groups)} kinds of request: {listed}.")
    else:
        say("No kinds of request were found. If a column has them, add --column tags=NAME.")
    for behavior in loaded.policy.behaviors[:1]:
        if ignored := behavior.options.get("ignore"):
            say(f"These arguments look like free text, and are not compared: {', '.join(ignored)}.")
    for warning in warnings:
        say(f"warning: {warning}", "yellow")
    say(f"Wrote {path}, which guards {', '.join(loaded.scorers)}. Put in your endpoints, then:")
    pairs = 1000 * max(2, math.ceil(len(groups) * _PAIRS_A_GROUP / 1000))
    say(f"  shiftwatch check {name} --probe\n  shiftwatch gate {name} --max-pairs {pairs}")
    if not logged:
        say("Replies would show far more. Add a batch's output with a second --from-logs, or run")
        say(f"  shiftwatch record {name} --logged logs.jsonl\nand begin again from that file.")
