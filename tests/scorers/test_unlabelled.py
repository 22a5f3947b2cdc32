"""These tests cover the scorers that need no labels: `same_call`, `similarity` and `preference`."""

import asyncio
import json
import random

import numpy as np
import pytest

import monitor
from monitor.domain.messages import Failure, Pair, Prompt, Reply, ToolCall
from monitor.rounds.scoring import score_pairs
from monitor.scorers.base import Sample
from monitor.scorers.fingerprints import Text
from monitor.scorers.logged import SameCall, Similarity
from monitor.scorers.preference import Preference, read_winner
from monitor.scorers.structure import ToolName
from tests.support import BROKEN, asked, completion, write_policy
from tests.support.helpdesk import write_rows
from tests.support.scripted import HISTORY


def calling(*calls, text=""):
    return Reply(text, tool_calls=tuple(ToolCall(*call.split(" ", 1)) for call in calls))


@pytest.mark.parametrize(
    ("logged", "made", "same"),
    [
        ([], [], True),
        ([], ["f {}"], False),
        (["f {}"], [], False),
        (["f {}"], ["g {}"], False),
        (["f {}"], ["f "], True),
        (["f {}"], ["f null"], True),
        (["f {}"], ["f []"], False),
        (["f {}"], ["f {}", "f {}"], False),
        (['f {"a": 1}', 'f {"a": 2}', "g {}"], ["g {}", 'f {"a":2}', 'f {"a":1}'], True),
        (
            ['f {"a": 1, "b": {"c": "é", "d": 2}}'],
            ['f {"b":{"d":2e0,"c":"\\u00e9"},"a":1.0}'],
            True,
        ),
        (['f {"a": 1}'], ['f {"a": true}'], False),
        (['f {"a": 1}'], ['f {"a": "1"}'], False),
        (['f {"a": null}'], ["f {}"], False),
        (['f {"a": [1, 2]}'], ['f {"a": [2, 1]}'], False),
        (['f {"a": 9007199254740993}'], ['f {"a": 9007199254740992.0}'], False),
        (['f {"a": "Oslo"}'], ['f {"a": "oslo"}'], False),
        (["f {}"], ["f {"], False),
        (["f {"], ["f {"], True),
        (["f {}"], ["f " + "[" * 100_000], False),
        (['f {"note": "x", "a": 1}'], ['f {"a": 1}'], True),
        (['f {"a": {"note": "x"}}'], ['f {"a": {"note": "y"}}'], False),
        (['a.b {"rows": [{"why": "x", "n": 1}]}'], ['a.b {"rows": [{"why": "y", "n": 1}]}'], True),
        (['f {"rows": [{"why": "x"}]}'], ['f {"rows": [{"why": "y"}]}'], False),
    ],
)
def test_same_call(logged, made, same):
    scorer, prompt = SameCall(ignore=["note", "a.b.rows.why"]), Prompt((), logged=calling(*logged))
    assert scorer.score_one(prompt, calling(*made, text="Let me see.")) == same


def test_tool_name_goes_by_the_logged_call_and_not_by_its_text():
    words = Prompt((), expected=("Hi.",), logged=Reply("Hi."))
    for prompt, right in (
        (words, calling()),
        (Prompt((), logged=calling("f {}")), calling("f {}")),
    ):
        assert ToolName().applies_to(prompt) and not ToolName().problem_with(prompt)
        assert [ToolName().score_one(prompt, reply) for reply in (right, calling("g {}"))] == [1, 0]


def closeness(logged, *replies, **keys):
    prompt = Prompt((), logged=Reply(logged) if isinstance(logged, str) else logged)
    samples = [
        Sample(prompt, Reply(reply) if isinstance(reply, str) else reply) for reply in replies
    ]
    return Similarity(**keys).score(samples).tolist()


@pytest.mark.parametrize(
    "texts",
    [
        ("The shop opens at nine.", "The shop is open at nine.", "Cats sleep a lot."),
        ("商店九点开门。", "商店在九点钟开门。", "猫睡得很多。"),
        ("Магазин открывается в девять.", "Магазин открыт в девять.", "Кошки много спят."),
        ("يفتح المتجر في التاسعة", "يفتح المتجر عند التاسعة", "القطط تنام كثيرا"),
        ("दुकान नौ बजे खुलती है", "दुकान सुबह नौ बजे खुलती है", "बिल्लियाँ बहुत सोती हैं"),
        ("ร้านเปิดเก้าโมง", "ร้านเปิดตอนเก้าโมง", "แมวชอบหลับมาก"),
        ("👍🎉🙂", "👍🎉", "👎"),
    ],
)
def test_similarity_ranks_in_any_script(texts):
    same, near, far, empty = closeness(texts[0], f" {texts[0].upper()}\n", *texts[1:], "")
    assert same == 1 > near > 0.5 > 0.3 > far >= empty == 0


def test_similarity_sees_order_and_sign_and_spares_words_beside_a_call():
    assert closeness("dog bites man", "man bites dog")[0] < 0.7 and closeness("-5", "5") == [0]
    replies = calling("f {}"), calling("g {}", text="One moment."), "I cannot."
    assert closeness(calling("f {}"), *replies) == [1, 1, 0]
    assert closeness('{"b": "é", "a": 1}', '{"a":1,"b":"\\u00e9"}') == [1]


@pytest.mark.models
def test_similarity_by_embedding_sees_meaning():
    logged, model = "The shop opens at nine.", "sentence-transformers/all-MiniLM-L6-v2"
    texts = logged, "Our store is open from 9 am.", "The cat sleeps at nine.", ""
    same, meant, worded, empty = closeness(logged, *texts, model=model)
    assert same == 1 > meant > worded > empty == 0
    assert closeness(logged, texts[1]) < closeness(logged, texts[2])


def test_score_takes_the_logged_reply_from_the_end_of_the_messages(cli, tmp_path):
    turns = [{"role": "user", "content": "Hi?"}, {"role": "assistant", "content": "Hello."}]
    rows = [{"messages": turns, "reply": "", "tool_calls": calls} for calls in ([], [["f", "{}"]])]
    done = cli("score", write_rows(tmp_path / "r.jsonl", rows), "--scorer", "same_call", "--json")
    assert done.json["scores"] == [1, 0]


@pytest.mark.parametrize(
    ("said", "winner"),
    [
        ("Winner: A", "a"),
        ("A is wrong.\n**Winner:** Reply B.", "b"),
        ("Winner: A\nOn reflection:\nWinner: tie", "tie"),
        ('{"winner": "B", "why": "A errs"}', "b"),
        ("The winner is A.", "a"),
        ("Verdict: [[B]]", "b"),
        ("Winner: B (it is right)", "b"),
        ("Winner: a tie", "tie"),
        ("[[A]]", "a"),
        ("b.", "b"),
        ("", None),
        ("A good question!", None),
        ("Winner: A or B", None),
        ("Winner: A, B or tie", None),
        ("Winner: a reply that is shorter", None),
        ("Winner: both are bad", None),
        ('It says "Winner: A", but I cannot decide.\nWinner: unclear', None),
        ("Grade: 5", None),
    ],
)
def test_read_winner(said, winner):
    assert read_winner(said) == winner


def record_in(text):
    return json.loads(text.splitlines()[-3])


def judged(judge, pairs):
    scorer, rng = Preference(endpoint=judge.endpoint(retries=0)), np.random.default_rng(0)
    return asyncio.run(score_pairs({"p": scorer}, pairs, rng)).scores["p"]


def test_the_judge_sees_each_pair_once_in_a_random_order_and_no_side(server):
    judge = server(lambda body: "A" if record_in(asked(body))["A"] == "good" else "B")
    prompt = Prompt.of("Hi?", expected=("old words",), logged=Reply("old words"))
    good, bad = Reply("good", model="gpt-old"), calling("f {}")
    scores = judged(judge, [Pair(prompt, good, bad), Pair(prompt, bad, good)] * 30)
    assert scores.tolist() == [[1, 0], [0, 1]] * 30 and len(judge.requests) == 60
    texts = {asked(body) for body in judge.bodies}
    assert len(texts) == 2 and all("[calls f({})]" in text for text in texts)
    assert not any(word in str(texts) for word in ("reference", "candidate", "old"))
    first = judged(server(lambda _: "Winner: A"), [Pair(prompt, good, bad)] * 100)
    assert 35 < first[:, 0].sum() < 65 and first.sum() == 100


def test_a_tie_gives_zeros_and_whatever_is_missing_loses_both_scores(server):
    says = {"tie": "Winner: tie", "mute": "Hm.", "down": BROKEN}
    says["cut"] = completion("If I said\nWinner: A", "length")
    judge = server(lambda body: says.get(record_in(asked(body))["conversation"][6:], "A"))
    pairs = [Pair(Prompt.of(text), Reply("x"), Reply("y")) for text in says]
    pairs += [
        Pair(Prompt.of("q"), Reply("x"), outcome) for outcome in (Failure("lost", "t"), Reply("x"))
    ]
    scores = judged(judge, pairs)
    assert not scores[[0, -1]].any() and np.isnan(scores[1:-1]).all() and len(judge.requests) == 5


def gate_with(judge, losses, **keys):
    rng = random.Random(0)

    async def candidate(_):
        return "bad" if rng.random() < losses else "fine"

    behavior = {"scorer": "preference", "endpoint": judge, "epsilon": 0.1, "direction": "down"}
    sides = {"reference": lambda _: "good", "candidate": candidate, "seed": 0}
    return monitor.gate(prompts=["Hi?"], behaviors=[behavior], **sides | {"max_pairs": 192} | keys)


async def fair(prompt):
    record = record_in(prompt.text)
    a, b = ({"good": 2, "fine": 2, "bad": 1}.get(record[place], 0) for place in "AB")
    return "A" if a > b else "B" if b > a else "tie"


def test_a_gate_goes_by_the_net_share_of_losses_and_pays_the_judge_for_each_pair():
    passed, failed = gate_with(fair, 0.0), gate_with(fair, 0.4)
    assert (passed.verdict, failed.verdict, failed.warnings) == ("pass", "shift", ())
    # Control pairs add to the judge's calls.
    assert failed.pairs < failed.spent["judge"].calls <= 1.5 * failed.pairs
    assert gate_with(fair, 0.0, budget={"calls": 30}).calls <= 30


@pytest.mark.parametrize("answers", [["A"], ["tie"], ["A"] * 17 + ["B"] * 3])
def test_garbage_does_not_pass_by_a_judge_that_does_not_read(answers):
    rng = random.Random(0)
    verdict = gate_with(lambda _: rng.choice(answers), 1.0, max_pairs=2000)
    assert verdict.verdict == "undecided" and "control pairs" in verdict.reason
    assert verdict.pairs < 200


@pytest.mark.parametrize("choose", [min, max])
def test_a_judge_that_goes_by_length_passes_nothing(choose):
    def judge(prompt):
        record = record_in(prompt.text)
        return choose("AB", key=lambda place: len(record[place]))

    wrong = choose("Sydney.", "It is Sydney, and it has always been.", key=len)
    sides = {"reference": lambda _: "It is Canberra.", "candidate": lambda _: wrong}
    assert gate_with(judge, 0.0, max_pairs=2000, **sides).verdict == "undecided"


def test_control_pairs_take_either_place_and_are_never_bet_on():
    records = []

    async def judge(prompt):
        records.append(record_in(prompt.text))
        return await fair(prompt)

    verdict = gate_with(judge, 0.0)
    controls = [record for record in records if "fine" not in (record["A"], record["B"])]
    assert 0.25 < np.mean([record["A"] == "good" for record in controls]) < 0.75
    assert verdict.verdict == "pass" and verdict.pairs == len(records) - len(controls)


def test_a_judge_that_stops_reading_raises_no_data_until_it_reads_again(staged, server):
    def judge(body):
        record = record_in(asked(body))
        return "tie" if blind or record["A"] == record["B"] else "AB"[record["B"] == "good"]

    blind = False
    behavior = {"scorer": "preference", "endpoint": server(judge).endpoint(), "direction": "down"}
    stage = staged(behaviors=[behavior], script=lambda *_: "good")
    assert not stage.play(6).alerts and stage.behavior.evidence.cleared
    blind = True
    (alert,) = stage.play(12, until=lambda result: result.alerts).alerts
    assert alert.kind == "no_data" and "control pairs" in alert.summary
    assert not stage.behavior.evidence.cleared
    blind = False
    stage.play(30, until=lambda _: not stage.status.firing)
    assert stage.status.state == "watching" and not stage.status.firing


def test_a_broken_judge_passes_no_gate():
    rng = random.Random(0)
    assert gate_with(lambda _: "tie" if rng.random() < 0.8 else "Hm.", 0.0).verdict == "undecided"
    with pytest.raises(monitor.WorkError, match="gave no score"):
        gate_with(lambda _: "Both are nice.", 0.0)


def test_preference_needs_two_replies(cli, server, tmp_path):
    behaviors = [{"scorer": "preference", "endpoint": server().endpoint(), "epsilon": 0.1}]
    done = cli("check", write_policy(tmp_path, HISTORY, server(), behaviors=behaviors))
    assert done.status == 2 and "a history has only one" in done.err
    policy = write_policy(tmp_path, server(), server(), behaviors=behaviors)
    replies = write_rows(tmp_path / "r.jsonl", [{"reply": "a"}, {"reply": "b"}])
    assert cli("score", replies, "--policy", policy, "--scorer", "preference").status == 2


def test_text_sees_no_difference_in_how_arguments_are_escaped():
    forms = 'f {"city": "Tromsø"}', 'f {"city":"Troms\\u00f8"}', 'f {"city": "Oslo"}'
    plain, escaped, other = (Text().score_one(Prompt(()), calling(form)).tolist() for form in forms)
    assert plain == escaped != other
