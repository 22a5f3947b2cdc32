"""Breaks each rule that the guarantee rests on, in a copy of the source, and runs the tests that
must notice."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import Table, arguments

ROOT = Path(__file__).parent.parent
# Rule: the file under monitor/, the text to replace, its replacement, and the tests to run.
BREAKS = {
    "a coin sets the order that a judge sees": (
        "scorers/base.py",
        "rng.permuted(rng.permutation(pairs.reshape(-1, 2)), axis=1)",
        "rng.permutation(pairs.reshape(-1, 2))",
        "scorers/test_unlabelled.py -k random_order",
    ),
    "a judge's missing verdict loses both scores": (
        "scorers/preference.py",
        "(np.nan, np.nan)",
        "(0.0, 0.0)",
        "scorers/test_unlabelled.py -k broken_judge",
    ),
    "an exception is a lost reply": (
        "endpoints/function.py",
        'Failure("lost", "exception", _describe',
        'Failure("dropped", "exception", _describe',
        "workflows/test_python.py -k never_passes",
    ),
    "a gate's upper bound is one that was shown to hold": (
        "betting/upper_bound.py",
        "if not clearing.cleared:",
        "if False:",
        "workflows/test_gate_verdict.py -k upper_bound_holds",
    ),
    "prompts are drawn at random": (
        "rounds/sides.py",
        "rng.integers(len(prompts), size=count)",
        "(np.arange(count) + rng.integers(len(prompts))) % len(prompts)",
        "rounds/test_round.py -k at_random",
    ),
    "and with replacement": (
        "rounds/sides.py",
        "rng.integers(len(prompts), size=count)",
        "rng.permutation(len(prompts))[:count]",
        "rounds/test_round.py -k at_random",
    ),
    "pairs keep the order drawn": (
        "rounds/sides.py",
        "        outcomes[index][side] = sides.guards",
        "        index = sum(isinstance(o[side], Failure) for o in outcomes) * -1\n"
        "        outcomes[index][side] = sides.guards",
        "rounds/test_round.py -k order_drawn",
    ),
    "a coin picks the side asked first": (
        "rounds/sides.py",
        "list(live)[::coin]",
        "list(live)",
        "rounds/test_round.py -k coin",
    ),
    "both sides are scored in one shuffled batch": (
        "scorers/base.py",
        "rng.permutation(places)",
        "np.array(places)",
        "rounds/test_round.py -k shuffled",
    ),
    "a round counts once": (
        "store/rounds.py",
        "(status.epoch.number, status.epoch.rounds + 1) != (result.epoch, result.number)",
        "status.epoch.number != result.epoch",
        "rounds/test_round.py -k commits_once",
    ),
    "also across a crash": (
        "store/rounds.py",
        "    for alert in result.alerts:",
        "    connection.exec_driver_sql('COMMIT')\n    for alert in result.alerts:",
        "rounds/test_round.py -k dies_in_its_commit",
    ),
    "a test in memory is used only if it is the committed one": (
        "rounds/stages/bet.py",
        "cached[1:] == (settings, plan.state, plan.histories)",
        "cached.settings == settings",
        "rounds/test_cached_tests.py -k warm_and_cold",
    ),
    "a recorded reply is used once": (
        "store/bank.py",
        "bank.c.id.in_([row.id for row in rows])",
        "bank.c.id.in_([row.id for row in rows[1:]])",
        "rounds/test_references.py -k used_once",
    ),
    "and in the order drawn": (
        "store/bank.py",
        "order_by(bank.c.id)",
        "order_by(bank.c.id.desc())",
        "rounds/test_references.py -k used_once",
    ),
    "latency counts once a round": (
        "rounds/scoring.py",
        "if scorer.per_round and rows:",
        "if False:",
        "rounds/test_references.py -k latency",
    ),
    "latency needs an epsilon": (
        "policy/behaviors.py",
        "if scorer.needs_epsilon and not behavior.epsilon:",
        "if False:",
        "config/test_config.py -k bad_policy",
    ),
    "latency needs two live endpoints": (
        "policy/behaviors.py",
        "if len(policy.live) < 2 and scorer.per_round",
        "if False and scorer.per_round",
        "config/test_config.py -k two_live",
    ),
    "a shift is worse only beyond its upper bound": (
        "betting/incident_test.py",
        "bounds + margin, self.levels.floors[:, None]",
        "0 * bounds, self.levels.floors[:, None]",
        "betting/test_repeat_alert_guarantee.py -k second_alert",
    ),
    "an edit widens a history's bound": (
        "betting/history/bounds.py",
        "self._earlier.widening[:] += shares[:, None]",
        "pass",
        "policy/test_edits.py -k bound_holds",
    ),
    "an edit that could hide a shift proves no recovery": (
        "policy/edits.py",
        "test._replace(edited=edited, untestable=why)",
        "test._replace(edited=edited)",
        "policy/test_edits.py -k cannot_be_tested",
    ),
    "a judge must win its control pairs": (
        "domain/blindness.py",
        "if self.controls:",
        "if False:",
        "scorers/test_unlabelled.py -k does_not_read",
    ),
    "a changed policy begins an epoch": (
        "store/epochs.py",
        "if old.get(part) != new.get(part)",
        "if False",
        "rounds/test_round.py -k changed_policy",
    ),
    "keys begin none": (
        "policy/fingerprint.py",
        "digest(without_keys(part))",
        "digest(part)",
        "daemon/test_secrets.py -k rotating",
    ),
    "recovery begins one": (
        "store/rounds.py",
        "if result.recovered:",
        "if False:",
        "rounds/test_round.py -k rollback",
    ),
    "so does a restart": (
        "store/epochs.py",
        "return begin_again(connection, name, RESTARTED, now)",
        "return []",
        "rounds/test_round.py -k ack_silences",
    ),
    "a new epoch resolves the alert": (
        "store/epochs.py",
        'return outbox.resolve(connection, name, reason, now, kind="shift")',
        "return []",
        "rounds/test_round.py -k changed_policy",
    ),
    "each of K behaviors fires at K / alpha": (
        "betting/stream.py",
        "np.log(self.behaviors) - ",
        "-",
        "betting/test_guarantee.py -k share_alpha",
    ),
    "bet first, learn afterwards": (
        "betting/witness_test.py",
        "        self._bets = bets =",
        "        self.witness.learn(complete(block))\n        self._bets = bets =",
        "betting/test_guarantee.py -k stay_within_alpha",
    ),
    "a lost reply takes its worst case": (
        "betting/witnesses/base.py",
        "np.fmax(self.values[:, 1], 0.0) - np.fmin(self.values[:, 0], 1.0)",
        "np.nan_to_num(self.values[:, 1] - self.values[:, 0])",
        "betting/test_guarantee.py -k longest_lost or tie_has",
    ),
    "and the reverse for clearing": (
        "betting/clearing.py",
        "np.fmin(values[:, 1], 1.0) - np.fmax(values[:, 0], 0.0)",
        "np.nan_to_num(values[:, 1] - values[:, 0])",
        "betting/test_guarantee.py -k cannot_clear",
    ),
    "clearing asks for 1 / alpha": (
        "betting/clearing.py",
        "-np.log(alpha)",
        "-np.log(alpha) / 4",
        "workflows/test_gate.py -k as_many_pairs",
    ),
    "what is not recognized is lost": (
        "reading/errors.py",
        'failure("lost", "rejected"',
        'failure("dropped", "rejected"',
        "endpoints/test_responses_and_failures.py -k principle",
    ),
    "a drop after a loss is lost": (
        "endpoints/http/remote.py",
        "if not lost:",
        "if not lost or getattr(outcomes[-1], 'kind', '') == 'dropped':",
        "endpoints/test_responses_and_failures.py -k retries",
    ),
    "a scorer's failure takes the worst case": (
        "rounds/stages/score.py",
        "(failure and not plan.status.epoch.pairs)",
        "failure",
        "rounds/test_blindness.py -k worst_case",
    ),
    "a draw from one group feeds no wider test": (
        "policy/grouping.py",
        "all(p.key in keys for p in pool)",
        "any(p.key in keys for p in pool)",
        "rounds/test_follow_ups.py -k lie_within",
    ),
    "follow-ups need a guard against caches": (
        "rounds/follow_ups.py",
        " or vitals.unguarded",
        "",
        "rounds/test_follow_ups.py -k need_ids",
    ),
    "groups split half of their behavior's alpha": (
        "betting/watchers.py",
        "settings.behaviors * count",
        "settings.behaviors",
        "rounds/test_groups.py -k half_of_alpha",
    ),
    "a lost reply raises a history's bound": (
        "betting/history/bounds.py",
        "(np.fmin(inside, 1.0) *",
        "(np.fmax(inside, 0.0) *",
        "rounds/test_history.py -k lost_reply",
    ),
    "and wins no bet against it": (
        "betting/history/bets.py",
        "np.fmax(watched, 0.0)[",
        "np.fmin(watched, 1.0)[",
        "rounds/test_history.py -k lost_reply",
    ),
    "a history's bound has a reserve": (
        "betting/history/bounds.py",
        "np.r_[0.6, 0.4 /",
        "np.r_[1.0, 0.0 /",
        "rounds/test_history.py -k bad_early",
    ),
    "a corrected scorer gets a new history": (
        "policy/fingerprint.py",
        "version = scorer.scoring_version if scoring_version is None else scoring_version",
        "version = 1",
        "rounds/test_history.py -k outlasts",
    ),
    "a gate sends no alert": (
        "workflows/gate/rounds.py",
        'update={"alerts": ()}',
        "update={}",
        "workflows/test_gate.py -k owes_no_alert",
    ),
    "a unit stays counted after its round": (
        "traffic/turns.py",
        "self._views, self._counts, self._period = views, dict(counts), period",
        "self._views, self._counts, self._period = views, {}, period",
        "traffic/test_modes.py -k spends_a_unit",
    ),
    "a unit has one first row": (
        "traffic/turns.py",
        "elif not before:",
        "else:",
        "traffic/test_guarantee.py -k busy_user",
    ),
    "and that is its first": (
        "traffic/matching.py",
        "sorted(rows, key=lambda row: (began(row), row))",
        "rows",
        "traffic/test_guarantee.py -k ask_again",
    ),
    "traffic is paired within blocks": (
        "traffic/blocks.py",
        "math.floor(row.at / self.settings.block)",
        "0",
        "traffic/test_modes.py -k within_blocks",
    ),
    "a block is shuffled": (
        "traffic/pairing.py",
        "[rows[index] for index in self.rng.permutation(len(rows)).tolist()]",
        "list(rows)",
        "traffic/test_modes.py -k own_settings",
    ),
    "late rows join the next block": (
        "traffic/blocks.py",
        "for row in stragglers if timely else ():",
        "for row in ():",
        "traffic/test_modes.py -k next_open_block",
    ),
    "a young stream's blocks wait for slow rows": (
        "traffic/delays.py",
        "if _is_young(stream, clock, rows):",
        "if False:",
        "traffic/test_guarantee.py -k have_not_come_yet",
    ),
    "a sender's backlog stays out of the open block": (
        "traffic/blocks.py",
        "_backlogged(late, timely) if",
        "set() if",
        "traffic/test_modes.py -k catches_up",
    ),
    "a missing twin is lost": (
        "domain/traffic.py",
        'Failure("lost", "no_twin"',
        'Failure("dropped", "no_twin"',
        "traffic/test_modes.py -k missing_twin",
    ),
    "a posted error is lost": (
        "traffic/posted.py",
        'Failure("lost", "reported"',
        'Failure("dropped", "reported"',
        "traffic/test_modes.py -k failure_in_production",
    ),
    "a row counts once": (
        "store/queue.py",
        "if fresh and not before and header.at < queue.forgotten:",
        "if False:",
        "store/test_traffic_queue.py -k forgotten",
    ),
    "a row that was used is not taken again": (
        "traffic/consuming.py",
        "if row not in used and (row.dated or not needs_time)",
        "if row.dated or not needs_time",
        "traffic/test_duplicates.py -k again_and_again",
    ),
    "a row that is sent again is the turn that it was": (
        "traffic/turns.py",
        "if past.period == self._period.serial",
        "if False",
        "traffic/test_duplicates.py -k still_first_turns",
    ),
    "a row that is sent again keeps to its block": (
        "traffic/blocks.py",
        "not (row.again or clock.old(row))",
        "not clock.old(row)",
        "traffic/test_duplicates.py -k later_rows",
    ),
    "a surplus without times is not taken again": (
        "traffic/consuming.py",
        "(row.dated or not needs_time)",
        "True",
        "traffic/test_duplicates.py -k later_rows",
    ),
    "a sparse block reaches back over few rows": (
        "traffic/matching.py",
        "> SPARSE_ROWS and not near",
        "< 0",
        "traffic/test_duplicates.py -k a_morning",
    ),
    "old rows cannot repair an incident": (
        "traffic/choosing.py",
        "if self._queued.onset is not None:",
        "if False:",
        "pages/test_traffic_pages.py -k says_nothing",
    ),
    "a canary's reply is scored against its own prompt": (
        "domain/messages.py",
        "self.candidate_prompt or self.prompt",
        "self.prompt",
        "traffic/test_modes.py -k own_prompt",
    ),
    "a row without text gets no score for its text": (
        "rounds/scoring.py",
        "sample.reply.textless and scorer.reads_text",
        "False",
        "traffic/test_modes.py -k need_no_text",
    ),
    "no pass while requests fail": (
        "domain/status.py",
        'verdict == "pass" and self.withheld',
        "False",
        "rounds/test_losses.py -k withdrawn",
    ),
    "memory: a witness never sees the replies that bound it": (
        "betting/memory/learners.py",
        "memory.old(held_out=False)",
        "memory.old(held_out=True)",
        "betting/test_memory_guarantee.py -k does_not_depend",
    ),
    "memory: the bound allows for the sample's error": (
        "betting/memory/witness.py",
        "(log_odds - np.log1p",
        "(-log_odds - np.log1p",
        "betting/test_memory_guarantee.py -k sample_of_itself and not slow",
    ),
    "memory: a lost old reply takes its worst case": (
        "betting/memory/witness.py",
        "values_of(held, 1.0)",
        "values_of(held, 0.0)",
        "betting/test_memory_guarantee.py -k sample_of_itself and not slow",
    ),
    "memory: an incident's replies never become old": (
        "betting/memory/replies.py",
        "self._tainted if self.learning else len(self._recent)",
        "0",
        "rounds/test_memory.py -k never_becomes",
    ),
    "memory: each test has the mean forecast of its prompts": (
        "betting/history/forecasts.py",
        "means[tests]",
        "means[tests * 0]",
        "betting/test_memory_guarantee.py -k mean_forecast",
    ),
    "memory: a score less its forecast is not clipped": (
        "betting/history/forecasts.py",
        "inside - self.of_prompt",
        "np.maximum(inside - self.of_prompt, 0.0)",
        "betting/test_memory_guarantee.py -k forecasts_keep",
    ),
    "memory: what is learned stays frozen": (
        "rounds/remembering.py",
        "calm and not usual.done",
        "True",
        "rounds/test_unusual.py -k stays_unusual",
    ),
    "memory: a reply that is learned from is not bet on": (
        "rounds/remembering.py",
        "usual.cohort and (tests",
        "(tests",
        "rounds/test_unusual.py -k never_bet_on",
    ),
    "memory: prompts join a history as an edit does": (
        "betting/memory/usual.py",
        "if history.cohort != self.cohort:",
        "if not history.cohort:",
        "rounds/test_unusual.py -k join_later",
    ),
    "memory: no pass while the reference is often unusual": (
        "domain/blindness.py",
        "if self.often:",
        "if False:",
        "rounds/test_unusual.py -k changed_too",
    ),
    "agents: an episode that never ends has looped": (
        "rounds/scoring.py",
        "= scorer.if_unfinished(tops.get(name, np.nan))",
        "= np.nan",
        "workflows/test_agents.py -k always_reaches",
    ),
    "agents: a pass waits for the scores beyond a range": (
        "scorers/beyond_range.py",
        "(scores < low) | (scores > high)",
        "0.0",
        "workflows/test_agents.py -k rare_loops",
    ),
    "agents: a tool is shown to be within tolerance both ways": (
        "betting/members.py",
        "np.stack([values, 1 - values], axis=-1)",
        "np.stack([1 - values, 1 - values], axis=-1)",
        "betting/test_means_and_members.py -k exactly_epsilon",
    ),
    "agents: a trace without its root is lost": (
        "traffic/spans/trace.py",
        "(start, {}, NO_ROOT)",
        "(start, {}, None)",
        "traffic/test_episodes.py -k without_a_root",
    ),
    "candidates: a gate splits alpha": (
        "config/candidates.py",
        "self.alpha / self.size",
        "self.alpha",
        "workflows/test_candidates.py -k asked_once",
    ),
    "candidates: each takes a shared reply once": (
        "domain/sharing.py",
        "self._taken[key] = min(start + count, len(items))",
        "pass",
        "workflows/test_candidates.py -k asked_once",
    ),
    "lag: a unit has one side": (
        "traffic/lagging.py",
        "keyed_hash(row.unit or row.id, key)",
        "keyed_hash(row.id, key)",
        "traffic/test_lag.py -k one_side",
    ),
    "lag: an incident's rows are no reference": (
        "traffic/lagging.py",
        "if start <= then <= end",
        "if False",
        "traffic/test_lag.py -k no_reference",
    ),
    "lag: a shift does not recover against itself": (
        "rounds/stages/bet.py",
        "if test.incident in unrecoverable",
        "if False",
        "traffic/test_lag.py -k against_itself",
    ),
}


def status(copy, tests):
    name, _, pattern = tests.partition(" -k ")
    command = [sys.executable, "-m", "pytest", "-xq", f"tests/{name}", "-k", pattern]
    env = os.environ | {"PYTHONPATH": str(copy), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run([*command, "-m", "not services"], cwd=copy, env=env, capture_output=True)
    return done.returncode


def noticed(copy, file, old, new, tests):
    path = copy / "monitor" / file
    original = path.read_text()
    assert original.count(old) == 1, f"{file} no longer has {old!r} once"
    assert status(copy, tests) == 0, f"{tests} fails with nothing broken"
    path.write_text(original.replace(old, new))
    broken = status(copy, tests)
    path.write_text(original)
    return broken == 1


def main():
    options = arguments(__doc__, only="")
    table, missed = Table("mutations", "rule", "a test fails without it"), 0
    with tempfile.TemporaryDirectory() as name:
        copy = Path(name)
        for folder in ("monitor", "tests", "policies"):
            shutil.copytree(
                ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__")
            )
        shutil.copy(ROOT / "pyproject.toml", copy)
        for rule, change in BREAKS.items():
            if options.only in rule:
                table.row(rule, "yes" if (failed := noticed(copy, *change)) else "NO")
                missed += not failed
    raise SystemExit(bool(missed))


if __name__ == "__main__":
    main()
