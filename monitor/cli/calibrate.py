import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from monitor.cli import pairfile
from monitor.cli.options import DEFAULT_STATE, Json, State, assignments, naming_flags
from monitor.cli.printing import emit, progress, say
from monitor.domain.errors import InputError
from monitor.domain.evidence import Direction, Method, Tolerance

_GROUP_PAIRS = 100
_VECTOR = "has vector scores, whose distance has no upper bound; see docs/reference/guarantee.md"


def calibrate(
    context: Context,
    source: Annotated[
        Path, Argument(metavar="FILE-or-POLICY", help="Pairs, one stream of replies, or a policy.")
    ],
    scorer: pairfile.ScorerName = None,
    option: pairfile.ScorerOptions = None,
    direction: Annotated[Direction, Option(help="For a file: which way counts.")] = "any",
    bins: pairfile.Bins = None,
    method: Annotated[Method | None, Option(help="Default: the policy's.")] = None,
    alpha: Annotated[float | None, Option(help="Default: the policy's, or 0.05.")] = None,
    shift: Annotated[
        float | None, Option(help="The shift to estimate pairs for. Default: epsilon + 0.1.")
    ] = None,
    pairs: Annotated[int, Option(help="For a policy: pairs to draw, at two calls each.")] = 1000,
    seed: Annotated[int, Option(min=0, help="Seeds draws and simulation.")] = 0,
    column: pairfile.Columns = None,
    encoding: pairfile.Encoding = None,
    decimal: pairfile.Decimal = None,
    as_json: Json = False,
    split: pairfile.Split = None,
    policy: Annotated[
        Path | None, Option(metavar="FILE", help="For a stream: the policy whose behaviors to use.")
    ] = None,
    state: State = DEFAULT_STATE,
) -> None:
    """Propose a tolerance (epsilon) from a harmless change, or from a history's swings."""
    import asyncio

    from monitor.betting.calibration import SIMULATION
    from monitor.cli import calibrate_swings
    from monitor.config.load import read_policy_file
    from monitor.datasets.pairs import PairFile
    from monitor.policy.keys import require_secrets
    from monitor.policy.loaded import load_policy
    from monitor.policy.tolerances import tolerances
    from monitor.workflows.calibrate import collect_scores, propose
    from monitor.workflows.replay.recordings import RecordingFile, for_policy
    from monitor.workflows.replay.run import read_scores

    rows = RecordingFile(source, assignments("--column", column), encoding, decimal, split)
    is_policy = source.suffix.lower() in (".yaml", ".yml") and not policy
    if policy or (not is_policy and rows.is_stream()):
        if policy:
            pairfile.refuse_beside_policy(context)
        flags = {"scorer": scorer, "direction": direction, "bins": pairfile.parse_bins(bins)}
        flags |= assignments("--option", option)
        tested = read_policy_file(policy) if policy else calibrate_swings.policy_of_flags(flags)
        with naming_flags():
            recording = for_policy(rows, tested.policy).read()
        return calibrate_swings.of_stream(recording, tested, as_json)
    if is_policy:
        if scorer or bins or direction != "any":
            raise InputError(
                "--scorer, --bins and --direction are for files; set them in the policy"
            )
        if not (loaded := load_policy(source)).policy.paired:
            return calibrate_swings.of_state(loaded, state, as_json)
        require_secrets(loaded)
        with progress("pairs", pairs) as advance:
            scores, groups = asyncio.run(collect_scores(loaded, pairs, seed, advance))
        given = tolerances(loaded)
        method, alpha = method or loaded.policy.method, (alpha or loaded.policy.alpha) / len(given)
    else:
        file = PairFile(source, rows.columns, encoding, decimal, split, opened=rows.source)
        scores = {scorer or "score": read_scores(file, pairfile.build_scorer(scorer, option))}
        given = dict.fromkeys(scores, Tolerance(0.0, direction, pairfile.parse_bins(bins)))
        method, alpha, groups = method or "default", alpha or 0.05, {}
    try:
        results = propose(scores, groups, given, alpha, method, shift, seed)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    if not results:
        raise InputError(f"{source}: {_VECTOR}")
    skipped = [name for name in scores if name not in results]
    if as_json:
        first = next(iter(results.values()))
        emit({**first, "method": method, "behaviors": results, "skipped": skipped})
        return
    for name, result in results.items():
        _show(name, result, method, SIMULATION[method][1])
    for name in skipped:
        say(f"{name}: {_VECTOR}", "yellow")


def _show(name: str, result: dict[str, Any], method: str, limit: int) -> None:
    if result.keys() & {"jitter", "of"}:
        key = "jitter" if "jitter" in result else "epsilon"
        say(f"{name}: measured on {result['pairs']:,} pairs. Use", "bold")
        say(f"  {key}: {result[key]:g}")
        return
    measure = "neural net distance" if method == "paper" else "distance"
    say(
        f"{name}: a {measure} of {result['distance']:z.4f} in {result['pairs']:,} pairs. Use",
        "bold",
    )
    say(f"  epsilon: {result['epsilon']:g}")
    if result["direction"] != "any":
        say(f"  direction: {result['direction']}")
    if result["bins"]:
        say(f"  bins: {json.dumps(result['bins'])}")
    if "group_epsilon" in result:
        say(f"  group_epsilon: {result['group_epsilon']:g}")
        if (fewest := result["fewest_group_pairs"]) < _GROUP_PAIRS:
            say(f"One group had only {fewest} pairs; more --pairs give a tighter value.", "yellow")
    needed = result["pairs_needed"]
    cost = f"takes about {needed:,} pairs to find" if needed else f"is not found in {limit:,} pairs"
    say(f"A change in {result['shift']:.1%} of the replies then {cost}.")
