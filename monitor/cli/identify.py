from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.text import Text
from rich.tree import Tree
from typer import Option

from monitor.cli.options import DEFAULT_STATE, Html, Json, PolicyPath, State, check_output
from monitor.cli.printing import emit, out, progress, say, table
from monitor.domain.errors import InputError

if TYPE_CHECKING:
    from monitor.diagnosis.identify.run import Identification
    from monitor.diagnosis.identify.tree import Node


def identify(
    policy: PolicyPath,
    known: Annotated[
        Path, Option(metavar="FILE", help="YAML: names mapped to endpoints or profiles.")
    ],
    genes: Annotated[
        int | None, Option(min=2, metavar="G", help="Genes (test prompts). Default: up to 128.")
    ] = None,
    samples: Annotated[
        int, Option(min=2, max=10_000, metavar="N", help="Replies to each gene.")
    ] = 32,
    gene_set: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="A prompt file, or builtin:math, code, mixed or chat. Default: by the endpoints.",
        ),
    ] = None,
    max_tokens: Annotated[int, Option(min=1, help="Tokens in each reply.")] = 5,
    min_similarity: Annotated[
        float, Option(help='Below this, the answer is "none of these".')
    ] = 0.8,
    scores: Annotated[
        Path | None,
        Option(metavar="FILE", help="Predict a score from a table of model, family, score."),
    ] = None,
    score_column: Annotated[
        str, Option(metavar="NAME", help="The table's column to predict.")
    ] = "score",
    save_profiles: Annotated[
        Path | None, Option(metavar="DIR", help="Save each sampled model as NAME.json.")
    ] = None,
    newick: Annotated[Path | None, Option(metavar="FILE", help="Write the family tree.")] = None,
    html: Html = None,
    budget: Annotated[
        int | None, Option(min=1, metavar="CALLS", help="The most calls to make.")
    ] = None,
    state: State = DEFAULT_STATE,
    as_json: Json = False,
) -> None:
    """Say which known model a policy's candidate is, if any."""
    from monitor.diagnosis.identify.known import make_plan
    from monitor.diagnosis.identify.scores import read_scores
    from monitor.diagnosis.identify.tree import NEEDS_EXTRA, has_biopython
    from monitor.workflows.identify import identify, read_candidate

    if not 0 < min_similarity <= 1:
        raise InputError("--min-similarity must be above 0 and at most 1, like 0.8")
    check_output(html, newick)
    if newick and not has_biopython():
        raise InputError(NEEDS_EXTRA)
    name, candidate = read_candidate(policy)
    plan = make_plan(candidate, known, genes, samples, gene_set, max_tokens)
    scored = read_scores(scores, list(plan.models)[1:], score_column) if scores else None
    result = identify(
        name,
        plan,
        min_similarity,
        scored,
        profiles=save_profiles,
        newick=newick,
        html=html,
        budget=budget,
        state=state,
        progress=progress,
    )
    if as_json:
        emit(result)
    else:
        _show(result)


def _show(result: "Identification") -> None:
    say(result["summary"] + "\n", "bold")
    rows = (
        (name, f"{value:.3f}", "{:.3f} to {:.3f}".format(*result["intervals"][name]))
        for name, value in result["similarities"].items()
    )
    out.print(table(("known model", "similarity", "95% interval"), rows))
    if result["tree"]:
        say("")
        out.print(_branch(result["tree"], "family tree"))
    if result["prediction"]:
        say("\n" + result["prediction"]["summary"])
    say(
        f"\n{result['genes']} genes of {result['gene_set']}, {result['samples']} samples each, "
        f"{result['settings']['mode']} mode, {result['calls']:,} calls."
    )
    for note in result["notes"]:
        say(f"note: {note}")


def _branch(node: "Node", title: str | None = None) -> Tree:
    support = "┐" if node["support"] is None else f"┐ {node['support']:.0%} support"
    branch = Tree(Text(title or node["name"] or support))
    branch.children = [_branch(child) for child in node["children"]]
    return branch
