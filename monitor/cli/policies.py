"""`init`."""

from pathlib import Path
from typing import Annotated

import typer

from monitor.cli.common import Json, emit, out, say, table
from monitor.domain.errors import InputError, suggest


def shipped_policies() -> dict[str, Path]:
    """A wheel carries the checkout's `policies` folder inside the package."""
    here = Path(__file__).parent
    folder = here / "shipped" if (here / "shipped").is_dir() else here.parents[1] / "policies"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def init(
    path: Annotated[
        Path, typer.Argument(metavar="[PATH]", help="The file to write, or a folder for it.")
    ] = Path(),
    policy: Annotated[
        str, typer.Option(metavar="NAME", help="The shipped policy to start from.")
    ] = "starter",
    show: Annotated[bool, typer.Option("--list", help="List the shipped policies.")] = False,
    as_json: Json = False,
) -> None:
    """Write a starter policy."""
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
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(texts[policy])
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; choose another path") from None
    if as_json:
        emit({"path": str(path)})
    else:
        say(f"Wrote {path}. Put in your endpoints, then:")
        say(f"  shiftwatch check {path} --probe\n  shiftwatch run {path}")
