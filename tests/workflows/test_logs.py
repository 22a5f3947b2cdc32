"""These tests cover logged conversations as prompts, `init --from-logs` and `record --logged`."""

import csv
import json
import re
from pathlib import Path

import pytest
import yaml

import monitor
from monitor.config.policy import PromptSource
from monitor.domain.errors import InputError
from monitor.domain.messages import Prompt, Reply, ToolCall, digest
from monitor.policy.loaded import load_policy
from monitor.policy.prompt_sets import read_prompts
from tests import ROOT
from tests.support import BROKEN, asked, play, write_policy
from tests.support.helpdesk import TOOLS, conversations, responder, write_rows
from tests.support.scripted import UNUSED

FIXTURES = ROOT / "tests/fixtures/logs"
ARGUMENTS = '{"order": 7}'
CALL = {"id": "c1", "type": "function", "function": {"name": "track", "arguments": ARGUMENTS}}
USER, TOOL = {"role": "user", "content": "Where is 7?"}, TOOLS[0]
CALLING = {"role": "assistant", "content": None, "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "c1", "content": "Oslo"}
SAYING = {"role": "assistant", "content": "In Oslo."}
BODY = {"model": "m", "messages": [USER], "tools": [TOOL]}
COMPLETION = {"choices": [{"message": CALLING, "finish_reason": "tool_calls"}]}
USE = {"type": "tool_use", "id": "c1", "name": "track", "input": {"order": 7}}
ITEM = {"type": "function_call", "call_id": "c1", "name": "track", "arguments": ARGUMENTS}
SCHEMA = {"name": "track", "input_schema": TOOL["function"]["parameters"]}
EARLIER = "user: Where is 7?\nassistant: In Oslo."
SAME_CALL = {"scorer": "same_call", "epsilon": 0.1, "direction": "down"}


@pytest.fixture
def read(tmp_path):
    def run(*rows, **keys):
        write_rows(tmp_path / "log.jsonl", rows)
        return read_prompts(PromptSource(path="log.jsonl", logged=True, **keys), tmp_path)

    return run


@pytest.mark.parametrize(
    "rows",
    [
        [
            {
                "messages": [USER | {"from": "web"}, CALLING | {"weight": 1, "refusal": None}],
                "tools": [TOOL],
            }
        ],
        [{"messages": [USER, CALLING, RESULT], "tools": [TOOL], "result": "solved"}],
        [{"messages": json.dumps([USER, CALLING]), "tools": json.dumps([TOOL]), "output": "ok"}],
        [
            {
                "messages": [USER, {"role": "assistant", "function_call": CALL["function"]}],
                "functions": [TOOL["function"]],
            }
        ],
        [{"request": BODY, "response": COMPLETION}],
        [{"custom_id": "r", "body": BODY, "response": {"status_code": 200, "body": COMPLETION}}],
        [{"custom_id": "r", "response": {"body": COMPLETION}}, {"custom_id": "r", "body": BODY}],
        [
            {"custom_id": "r", "params": {"messages": [USER], "tools": [SCHEMA]}},
            {"custom_id": "r", "result": {"message": {"role": "assistant", "content": [USE]}}},
        ],
        [
            {
                "request": {"input": USER["content"], "tools": [TOOL["function"]]},
                "response": {"output": [{"type": "reasoning"}, ITEM], "error": None},
            }
        ],
        [
            {
                "input": [USER, {"role": "tool", "content": TOOL}],
                "output": {**CALLING, "tool_calls": [{"name": "track", "args": {"order": 7}}]},
            }
        ],
        [{"input": json.dumps(json.dumps(BODY)), "output": json.dumps(json.dumps(CALLING))}],
        [
            {
                "conversations": [
                    {"from": "human", "value": USER["content"]},
                    {"from": "function_call", "value": json.dumps(CALL["function"])},
                ],
                "tools": json.dumps([TOOL["function"]]),
            }
        ],
    ],
)
def test_one_exchange_is_the_same_prompt_in_every_layout(read, rows):
    (prompt,), notes, _ = read(*rows)
    assert (prompt.messages, prompt.tools, prompt.expected, notes) == ((USER,), (TOOL,), (), ())
    assert prompt.logged == Reply("", tool_calls=(ToolCall("track", ARGUMENTS),))


@pytest.mark.parametrize(
    "name", ["litellm.jsonl", "litellm-spend.jsonl", "langfuse.jsonl", "langfuse.csv"]
)
def test_what_litellm_and_langfuse_record(cli, tmp_path, name):
    assert cli("init", tmp_path, "--from-logs", FIXTURES / name).status == 0
    loaded = load_policy(tmp_path / "policy.yaml")
    call, words = loaded.prompts
    assert [message["role"] for message in call.messages] == ["user", "assistant", "user"]
    assert json.loads(call.logged.tool_calls[0].arguments) == {"city": "Zürich"}
    assert (words.expected, words.tags, len(words.tools)) == (("こんにちは",), ("support",), 1)
    assert ("a failed request" in str(loaded.notes)) == ("spend" not in name)
    policy = loaded.policy
    assert (policy.reference.model, policy.generation.temperature) == ("gpt-4o-mini", 0.2)


@pytest.mark.parametrize(
    ("said", "text"),
    [
        ("<think>hm</think> In Oslo.", "In Oslo."),
        ('"In Oslo."', "In Oslo."),
        ('{"content": "a post", "title": "t"}', '{"content": "a post", "title": "t"}'),
        ({"role": "assistant", "content": None, "refusal": "No."}, "No."),
        ([SAYING, SAYING | {"content": "another choice"}], "In Oslo."),
        (42, "42"),
        ('{"choices": ["a", "b"]}', '{"choices": ["a", "b"]}'),
    ],
)
def test_a_reply_s_text_is_the_default_expected(read, said, text):
    row = {"input": '{"task": "sum", "input": 7}', "output": said}
    plain, labelled = read(row, row | {"expected": "x"}).prompts
    assert (plain.text, plain.logged.text, plain.expected) == (row["input"], text, (text,))
    assert (plain.labels, labelled.labels) == ((), ("x",))


@pytest.mark.parametrize(
    ("row", "text", "reply"),
    [
        ({"system_prompt": "S", "prompt": "Q"}, "system: S\nuser: Q", "A"),
        ({"instruction": "Translate.", "input": "Q"}, "Translate.\n\nQ", "A"),
        ({"instruction": "Sing.", "input": ""}, "Sing.", "A"),
        ({"prompt": '{"task": "sum", "input": "Q"}'}, '{"task": "sum", "input": "Q"}', "A"),
        ({"history": [USER, SAYING], "prompt": "Q"}, f"{EARLIER}\nuser: Q", "A"),
        ({"messages": [USER, SAYING], "prompt": "Q"}, f"{EARLIER}\nuser: Q", "A"),
        (
            {"messages": [USER, SAYING], "reply": SAYING | {"content": " A"}},
            "Where is 7?",
            "In Oslo. A",
        ),
    ],
)
def test_a_request_that_is_spread_over_columns_is_sent_whole(read, row, text, reply):
    (prompt,) = read({"reply": "A", **row}).prompts
    assert (prompt.text, prompt.logged.text) == (text, reply)


def test_an_agent_s_conversation_gives_its_last_turn_or_every_one(read):
    row = {"messages": [SAYING, USER, CALLING, RESULT, SAYING, USER], "expected": "Oslo"}
    (last,) = read(row).prompts
    assert (last.messages, last.logged) == ((SAYING, USER, CALLING, RESULT), Reply("In Oslo."))
    first, second = read(row, every_turn=True).prompts
    assert (first.messages, first.expected, second) == ((SAYING, USER), (), last)


def test_parallel_calls_of_the_responses_api_make_one_message(read):
    outputs = [{"type": "function_call_output", "call_id": c, "output": "x"} for c in ("c1", "c2")]
    row = {"input": [USER, ITEM, ITEM | {"call_id": "c2"}, *outputs], "output": "Done."}
    _, calling, *results = read(row).prompts[0].messages
    assert [c["id"] for c in calling["tool_calls"]] == [r["tool_call_id"] for r in results]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"messages": [USER]}, "no reply"),
        ({"messages": [USER, SAYING, USER], "response": None}, "no reply"),
        (
            {"messages": [USER, SAYING, USER], "response": {"error": {"code": 500}}},
            "a failed request",
        ),
        ({"custom_id": "r", "body": {"messages": [USER, SAYING, USER]}}, "no reply"),
        ({"messages": [USER], "response": "redacted-by-litellm"}, "hidden or cut short"),
        ({"input": json.dumps([USER, SAYING])[:-9], "output": "x"}, "hidden or cut short"),
        ({"messages": "hi", "response": {}, "call_type": "aembedding"}, "no call of a chat model"),
        ({"prompt": "Hi?", "response": "Sorry.", "status": 500}, "a failed request"),
        ({"request": {"input": "So?", "previous_response_id": "r"}, "reply": "x"}, "earlier turns"),
        ({"traceId": "t"}, "no conversation"),
        ({"custom_id": "r", "response": {"body": COMPLETION}}, "without its request"),
    ],
)
def test_rows_that_give_no_prompt_are_left_out_and_told_of(read, row, reason):
    prompts, (note,), _ = read({"messages": [USER, SAYING]}, row)
    assert len(prompts) == 1 and reason in note and note.endswith("log.jsonl:2)")
    with pytest.raises(InputError, match=f"holds no conversation with a reply.*{reason}"):
        read(row)


ODD_TURNS = [
    {"role": "narrator", "content": "x"},
    {"role": "user", "blocks": ["x"]},
    CALLING | {"tool_calls": [{"function": {}}]},
    CALLING | {"tool_calls": [{"function": {"name": 3}}]},
    CALLING | {"tool_calls": 3},
    "text",
]


@pytest.mark.parametrize(
    ("row", "shown"),
    [
        *(({"messages": [USER, turn, USER, SAYING]}, "Where is 7?") for turn in ODD_TURNS),
        ({"prompt": str([USER]), "response": "x"}, "'role': 'user'"),
        ({"input": {"dialog": ["Hi?"]}, "output": "x"}, "dialog"),
        ({"type": "GENERATION", "input": '{"dialog": ["Hi?"]}', "output": "x"}, "dialog"),
        ({"input": '{"log": [{"role": "user", "said": "Hi?"}]}', "output": "x"}, "said"),
        ({"input": "Hi?", "output": {"utterance": "x"}}, "utterance"),
        ({"type": "GENERATION", "input": "Hi?", "output": '[{"utterance": "x"}]'}, "utterance"),
        ({"input": "As JSON?", "output": {"said": "x", "stopReason": "end"}}, "said"),
        ({"input": "Hi?", "output": "AIMessage(content='x')"}, "AIMessage"),
        ({"prompt": "Hi?", "response": 'data: {"token": "x"}'}, "token"),
        ({"messages": [USER, SAYING | {"content": {"utterance": "x"}}]}, "Where is 7?"),
        ({"event": "start"}, "its keys: event"),
        ([7], "is not an object"),
    ],
)
def test_an_odd_row_is_left_out_and_most_rows_so_are_an_error_that_shows_one(read, row, shown):
    fine = {"messages": [USER, SAYING]}
    prompts, (note,), _ = read(fine, row)
    assert [prompt.text for prompt in prompts] == [USER["content"]]
    assert "that cannot be read" in note and note.endswith("log.jsonl:2)")
    with pytest.raises(InputError, match=r"(?s)log\.jsonl:2: .*; .*2 of 3 rows") as caught:
        read(fine, row, row)
    assert shown in str(caught.value)


def test_a_line_that_a_crash_cut_short_does_not_refuse_the_log(tmp_path):
    line = json.dumps({"messages": [USER, SAYING]})
    (tmp_path / "log.jsonl").write_text(f"{line}\n{line[:30]}\n{line}\n")
    prompts, (note,), _ = read_prompts(PromptSource(path="log.jsonl", logged=True), tmp_path)
    assert len(prompts) == 2 and note.endswith("log.jsonl:2)")


@pytest.mark.parametrize(
    "row",
    [
        {"input": "Answer in JSON.", "output": {"city": "東京"}},
        {"input": "Where?", "response_format": "json_object", "output": {"city": "東京"}},
        {"messages": [USER | {"content": "As json?"}, SAYING | {"content": {"city": "東京"}}]},
    ],
)
def test_an_object_is_the_reply_s_text_if_the_request_asked_for_json(read, row):
    assert read(row).prompts[0].logged.text == '{"city": "東京"}'


def test_a_prompt_without_a_logged_reply_keeps_its_key_and_its_stored_form():
    bare = Prompt.of("hi", id="a")
    assert bare.key == digest([bare.messages, "a", [], [], []]) and "logged" not in bare.to_json()
    logged = Prompt.of("hi", id="a", logged=Reply("", tool_calls=(ToolCall("f", "{}"),)))
    assert Prompt.from_json(json.loads(json.dumps(logged.to_json()))) == logged
    assert logged.key != bare.key


def test_check_warns_of_a_reply_that_would_be_sent_and_of_calls_without_tools(cli, tmp_path):
    write_rows(tmp_path / "log.jsonl", [{"messages": [USER, CALLING]}])
    sent = write_policy(tmp_path, UNUSED, UNUSED, prompts="log.jsonl")
    assert "logged: true" in cli("check", sent).out
    unlogged = write_policy(tmp_path, UNUSED, UNUSED, prompts="log.jsonl", behaviors=[SAME_CALL])
    assert "has no logged reply" in cli("check", unlogged).err
    prompts = {"path": "log.jsonl", "logged": True}
    out = cli("check", write_policy(tmp_path, UNUSED, UNUSED, prompts=prompts)).out
    assert "no `tools` are offered" in out and "logged: true" not in out
    texts = write_policy(tmp_path, UNUSED, UNUSED, prompts=prompts, behaviors=[{"scorer": "chrf"}])
    assert "only tool calls" in cli("check", texts).err


@pytest.mark.parametrize("kept", [True, False])
def test_privacy_holds_for_logged_replies(database, server, tmp_path, kept):
    prompts = {"rows": [{"messages": [USER, SAYING]}], "logged": True}
    keys = {"prompts": prompts, "privacy": {"text_in_store": kept}}
    play(database, load_policy(write_policy(tmp_path, server(), server(), **keys)))
    stored = b"".join(file.read_bytes() for file in database.folder.glob("*.db*"))
    assert b"Where is 7" in stored and (b"In Oslo" in stored) == kept


@pytest.fixture
def init(cli, tmp_path):
    """Return the policy that `init` writes for some rows, once it has passed `check`."""

    def run(rows, *flags):
        log = rows if isinstance(rows, Path) else write_rows(tmp_path / "my log.jsonl", rows)
        path = tmp_path / "policies/policy.yaml"
        done = cli("init", path, "--from-logs", log, *flags)
        assert done.status == 0 and f"gate {path} " in done.out, done.err
        assert cli("check", path).status == 0
        policy = yaml.safe_load(path.read_text())
        return policy | {
            "path": path,
            "by": {behavior["scorer"]: behavior for behavior in policy["behaviors"]},
        }

    return run


@pytest.mark.parametrize(("wrong", "status"), [(0.0, 0), (0.3, 1)])
def test_a_log_alone_gates_a_swap(cli, init, server, wrong, status):
    policy, sides = init(conversations()), (server(responder()), server(responder(wrong, 1)))
    assert policy["prompts"]["columns"] == {"tags": "metadata.intent"}
    assert policy["by"]["same_call"]["ignore"] == ["escalate.summary"]
    assert "tool_arguments" in policy["by"]
    text = policy["path"].read_text() + "seed: 0\n"
    for port, side in zip((8001, 8002), sides, strict=True):
        text = text.replace(f"http://127.0.0.1:{port}", side.url)
    policy["path"].write_text(text)
    done = cli("gate", policy["path"], "--max-pairs", 200 if wrong else 400)
    assert done.status == status and ("    logged:    [calls " in done.out) == bool(wrong)
    sent = [body for side in sides for body in side.bodies]
    assert all(body["messages"][-1]["role"] == "user" and body["tools"] == TOOLS for body in sent)


def test_init_finds_a_spreadsheet_s_columns_and_its_json(init, tmp_path):
    kinds = {'ex"tract: 1e3 😀': '```json\n{"n": 1}\n```', "chat": "Hello there."}
    with (tmp_path / "log.csv").open("w", encoding="utf-8-sig", newline="") as file:
        rows = [[f"u{n}", f"Q{n}", said, kind] for n in range(9) for kind, said in kinds.items()]
        csv.writer(file, delimiter=";").writerows([["User", "Question", "Answer", "Topic"], *rows])
    policy = init(tmp_path / "log.csv")
    assert policy["prompts"]["columns"] == {
        "prompt": "question",
        "reply": "answer",
        "tags": "topic",
    }
    assert list(policy["by"]) == ["similarity", "json", "refusal", "failed"]
    assert (policy["by"]["json"]["tags"], policy["by"]["json"]["fenced"]) == ([*kinds][:1], True)


def test_init_takes_every_turn_of_an_agent_that_ends_in_words(init):
    policy = init([{"data": {"messages": [USER, CALLING, RESULT, SAYING], "tools": [TOOL]}}])
    assert policy["prompts"]["every_turn"] and "same_call" in policy["by"]
    assert load_policy(policy["path"]).prompts[0].tools == (TOOL,)


def test_init_compares_an_argument_that_copies_the_user(init):
    def row(address):
        call = CALL | {"function": {"name": "ship", "arguments": json.dumps({"to": address})}}
        return {"prompt": f"Send it to {address}.", "reply": CALLING | {"tool_calls": [call]}}

    assert (
        "ignore" not in init(row(f"{n} Long Road, Upper Town") for n in range(9))["by"]["same_call"]
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [("q", "SELECT total FROM orders WHERE id = {}"), ("command", "make all of {}")],
)
def test_init_never_takes_code_for_free_text(init, name, text):
    def row(number):
        function = {"name": "run", "arguments": json.dumps({name: text.format(number)})}
        return {"prompt": "Go.", "reply": CALLING | {"tool_calls": [{"function": function}]}}

    assert "ignore" not in init(map(row, range(9)))["by"]["same_call"]


def test_init_tells_a_closing_thanks_from_examples_before_a_question(init):
    rows = [{"messages": [USER | {"content": f"Q{n}"}, SAYING, USER]} for n in range(9)]
    policy = init(rows)
    assert policy["prompts"]["logged"]
    policy["path"].unlink()
    assert "logged" not in init({"messages": row["messages"][::-1]} for row in rows)["prompts"]


def test_init_keeps_rare_calls_from_drowning_in_words(cli, init):
    policy = init(conversations(100, ["track", *["hours"] * 9]))
    loaded = load_policy(policy["path"])
    assert sum(map(loaded.scorers["logged_calls"].applies_to, loaded.prompts)) == 10
    policy["path"].unlink()
    path = init(conversations(100, ["track", *["hours"] * 49]))["path"]
    assert "only 2 of 100 logged replies call a tool" in cli("check", path).out


def test_init_sends_what_all_requests_had_and_tells_of_the_rest(cli, tmp_path):
    shape = {"type": "json_schema", "json_schema": {"schema": {"a b": [None, 1e-05, "no"]}}}
    body = BODY | {"response_format": shape, "stop": "END", "max_completion_tokens": 99}
    body |= {"parallel_tool_calls": False, "tools": []}
    context = "The parcel left our depot in Oslo on Monday."
    bodies = body, body | {"tool_choice": "required"}
    rows = ({"request": body, "response": COMPLETION, "context": context} for body in bodies)
    done = cli("init", tmp_path, "--from-logs", write_rows(tmp_path / "log.jsonl", rows), "--json")
    loaded = load_policy(tmp_path / "policy.yaml")
    policy = loaded.policy
    assert policy.reference.body == policy.candidate.body == {"parallel_tool_calls": False}
    schemas = [prompt.response_format["json_schema"]["schema"] for prompt in loaded.prompts]
    assert schemas == [shape["json_schema"]["schema"]] * 2
    assert (policy.generation.stop, policy.generation.max_tokens) == (("END",), 99)
    *_, unsent, unread = done.json["warnings"]
    assert "had tool_choice" in unsent and "'context'" in unread


def test_init_joins_a_batch_and_takes_examples_for_no_replies(cli, init, tmp_path):
    body = BODY | {"messages": [USER, SAYING, USER]}
    requests = write_rows(tmp_path / "in.jsonl", [{"custom_id": "r", "body": body}])
    replies = write_rows(
        tmp_path / "o.jsonl", [{"custom_id": "r", "response": {"body": COMPLETION}}]
    )
    assert "the batch's input file" in cli("init", tmp_path, "--from-logs", replies).err
    assert not (tmp_path / "policy.yaml").exists()
    assert "--logged" in cli("init", tmp_path, "--from-logs", requests).out
    assert len(load_policy(tmp_path / "policy.yaml").prompts[0].messages) == 3
    (prompt,) = load_policy(init(replies, "--from-logs", requests)["path"]).prompts
    assert (prompt.id, len(prompt.messages), len(prompt.logged.tool_calls)) == ("r", 3, 1)


def test_init_asks_for_columns_that_it_cannot_tell(cli, init, tmp_path):
    log = write_rows(tmp_path / "odd.jsonl", [{"q": "Hi?", "a": "Hello.", "user": "u1"}])
    done = cli("init", tmp_path, "--from-logs", log)
    assert done.status == 2 and re.search(r"odd\.jsonl:1: .*q, a, user.*column", done.err)
    assert "similarity" in init(log, "--column", "prompt=q", "--column", "reply=a")["by"]


def test_record_asks_each_prompt_once_and_goes_on_where_it_failed(cli, server, tmp_path):
    rows = [row | {"messages": row["messages"][:-1], "tags": ["t"]} for row in conversations(9)]
    write_rows(tmp_path / "bare.jsonl", rows)
    respond, log, candidate = responder(), tmp_path / "log.jsonl", server()
    reference = server(lambda body: BROKEN if "order 3" in asked(body) else respond(body))
    keys = {"prompts": {"path": "bare.jsonl", "logged": True}, "behaviors": [SAME_CALL]}
    path = write_policy(tmp_path, reference.endpoint(retries=0), candidate, **keys)
    assert "record POLICY --logged" in cli("check", path).err
    first = cli("record", path, "--logged", log)
    assert first.status == 4 and "has 8 replies" in first.err
    reference.respond = respond
    assert cli("record", path, "--logged", log, "--json").json["recorded"] == 1
    assert (len(reference.requests), candidate.requests) == (10, [])
    prompts = read_prompts(PromptSource(path=str(log), logged=True), tmp_path).prompts
    assert sorted(prompt.text for prompt in prompts) == sorted(
        Prompt(r["messages"]).text for r in rows
    )
    assert all(prompt.tools == tuple(TOOLS) and prompt.tags == ("t",) for prompt in prompts)
    assert sum(bool(prompt.logged.tool_calls) for prompt in prompts) == 8
    before = (tmp_path / "bare.jsonl").read_bytes()
    assert cli("record", path, "--logged", tmp_path / "bare.jsonl").status == 2
    assert (tmp_path / "bare.jsonl").read_bytes() == before


@pytest.mark.models
def test_a_real_model_s_own_log_passes_it_and_fails_another(cli, tmp_path):
    tuned = {"api": "transformers", "model": "HuggingFaceTB/SmolLM2-135M-Instruct"}
    prompts = [
        f"What is the capital of {country}?" for country in ("France", "Japan", "Peru", "Kenya")
    ]
    keys = {"generation": {"max_tokens": 8, "temperature": 0}, "seed": 0}
    bare, log = write_policy(tmp_path, tuned, tuned, prompts=prompts, **keys), tmp_path / "l.jsonl"
    assert cli("record", bare, "--logged", log).status == 0
    keys |= {"reference": tuned, "prompts": {"path": log, "logged": True}}
    keys["behaviors"] = [{"scorer": "similarity", "epsilon": 0.3, "direction": "down"}]
    same = monitor.gate(candidate=tuned, **keys)
    assert same.passed and same.behaviors["similarity"].mean_reference > 0.9
    other = tuned | {"model": "distilbert/distilgpt2"}
    assert monitor.gate(candidate=other, **keys).verdict == "shift"
