"""These tests cover how a row's settings and parts are read, sent or refused, and the answers of
the newer APIs."""

import csv
import json
from urllib.parse import urlsplit

import pytest

from monitor.datasets.pairs import PairFile
from monitor.datasets.prompts import inline_prompts, load_prompts
from monitor.domain.errors import InputError
from monitor.domain.messages import Failure, Prompt, Reply
from monitor.policy.fingerprint import baseline_source, fingerprint
from monitor.policy.loaded import load_policy
from monitor.rounds.registration import register
from monitor.store import bank, schema
from monitor.workflows.check.preflight import warnings
from tests.support import Answer, ask, completion, play, write_policy
from tests.support.scripted import UNUSED
from tests.support.wires import APIS, Turn, whole

SHAPE = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "object"}}}
NAMED = {"type": "function", "function": {"name": "f"}}
SETTINGS = {"response_format": SHAPE, "tool_choice": NAMED, "generation": {"temperature": 0.0}}
ROW = {"prompt": "Hi", "tools": [{"name": "f"}], **SETTINGS}
CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}
RESULT = {"role": "tool", "content": "done"}
APP = {"api": "http", "url": UNUSED["url"], "request": {"q": "{{prompt}}"}}


def showing(**image):
    part = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", **image}}
    return {"messages": [{"role": "user", "content": [part]}]}


def saved(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path.name


def test_settings_are_read_from_any_file_and_survive_an_export(cli, database, server, tmp_path):
    (wanted,) = inline_prompts([ROW])
    assert wanted.settings == SETTINGS and Prompt.from_json(wanted.to_json()) == wanted
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        cells = (value if isinstance(value, str) else json.dumps(value) for value in ROW.values())
        csv.writer(file).writerows([ROW, cells])
    fake = server()
    play(database, load_policy(write_policy(tmp_path, fake, fake, prompts="rows.csv")))
    assert {k: fake.bodies[0][k] for k in ("response_format", "tool_choice", "temperature")} == {
        "response_format": SHAPE,
        "tool_choice": NAMED,
        "temperature": 0,
    }
    for name in ("out.csv", "out.jsonl"):
        assert not cli(
            "export", "bot", "--state", tmp_path / "state", "--out", tmp_path / name
        ).status
        assert next(PairFile(tmp_path / name).replies())[1].prompt == wanted


@pytest.mark.parametrize(
    "body",
    [
        {
            "messages": [{"role": "user", "content": "Hi"}],
            "response_format": SHAPE,
            "tool_choice": NAMED,
            "max_completion_tokens": 9,
            "tools": [NAMED],
        },
        {
            "input": "Hi",
            "text": {"format": {"type": "json_schema", **SHAPE["json_schema"]}},
            "tool_choice": {"type": "function", "name": "f"},
            "max_output_tokens": 9,
            "tools": [{"type": "function", "name": "f"}],
        },
        {
            "messages": [{"role": "user", "content": "Hi"}],
            "output_config": {"format": {"type": "json_schema", **SHAPE["json_schema"]}},
            "tool_choice": {"type": "tool", "name": "f"},
            "max_tokens": 9,
            "tools": [{"name": "f", "input_schema": {}}],
        },
    ],
)
def test_logs_and_batches_bring_their_requests_settings(tmp_path, body):
    wanted = SETTINGS | {"generation": {"max_tokens": 9}}
    key = "params" if "output_config" in body else "body"
    (batched,) = inline_prompts([{"custom_id": "1", "url": "/v1/responses", key: body}])
    name = saved(
        tmp_path / "log.jsonl", [{"request": body | {"model": "m"}, "response": completion("Yo")}]
    )
    path = write_policy(tmp_path, UNUSED, UNUSED, prompts={"path": name, "logged": True})
    assert batched.settings == load_policy(path).prompts[0].settings == wanted


def test_only_a_logs_last_turn_was_asked_with_its_settings(tmp_path):
    turns = [{"role": role, "content": role} for role in ("user", "assistant") * 2]
    name = saved(tmp_path / "log.jsonl", [{"messages": turns, "response_format": SHAPE}])
    prompts = {"path": name, "logged": True, "every_turn": True}
    found = load_policy(write_policy(tmp_path, UNUSED, UNUSED, prompts=prompts)).prompts
    assert [prompt.response_format for prompt in found] == [None, SHAPE]


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"generation": {"temprature": 1}}, "did you mean 'temperature'"),
        ({"generation": {"max_tokens": 0}}, "generation has 'max_tokens': must be greater"),
        ({"generation": "{'temperature': 1}"}, "generation is not JSON"),
        ({"generation": "temperature: 0"}, "generation is not JSON"),
        ({"generation": {"text": {"verbosity": "low"}}}, "generation has 'text'"),
        ({"response_format": {"type": "json_schema"}}, "response_format is unknown"),
        ({"tool_choice": "always"}, "tool_choice is unknown"),
        ({"tool_choice": {"function": {"name": "g"}}}, "names 'g'; add that to `tools`"),
    ],
)
def test_a_bad_setting_is_named_with_its_row(keys, problem):
    with pytest.raises(InputError, match=f"item 2: .*{problem}"):
        inline_prompts([ROW, ROW | keys])


def test_a_column_about_something_else_is_no_setting(tmp_path):
    rows = [
        {"prompt": "Hi", "generation": generation}
        for generation in ("Hello!", {"text": "Hello!"}, 3)
    ]
    assert {prompt.key for prompt in inline_prompts(rows)} == {Prompt.of("Hi").key}
    name = saved(tmp_path / "rows.jsonl", [{"prompt": "Hi", "response_format": "a list"}])
    assert load_prompts(name, tmp_path, {"response_format": "unused"}) == (Prompt.of("Hi"),)


@pytest.mark.parametrize(
    ("row", "logged", "name"),
    [
        ({"prompt": "Hi", "temperature": 0}, False, "temperature"),
        ({"custom_id": "1", "body": {"prompt": "Hi", "min_p": 0.1}}, False, "min_p"),
        (
            {"request": {"model": "m", "input": "Hi", "thinking": 1}, "reply": "Yo"},
            True,
            "thinking",
        ),
    ],
)
def test_check_tells_of_a_setting_that_is_not_read(tmp_path, row, logged, name):
    def said(side):
        prompts = {"rows": [row], "logged": logged}
        return warnings(load_policy(write_policy(tmp_path, side, side, prompts=prompts)))

    assert f"some rows have {name}, which is not sent" in said(UNUSED)[0]
    assert not said(UNUSED | {"body": {name: 1}})


def test_a_row_replaces_the_policy_and_the_endpoint_replaces_both(database, server, tmp_path):
    x, y, row = server(), server(), {"temperature": 0.5, "top_p": 0.5, "stop": None}
    loaded = load_policy(
        write_policy(
            tmp_path,
            x,
            y.endpoint(generation={"temperature": 0.9}),
            prompts=[{"prompt": "Hi", "generation": row}],
            generation={"temperature": 0.1, "top_p": 0.1, "max_tokens": 7, "stop": "END"},
        )
    )
    play(database, loaded)
    sent = [[side.bodies[0].get(key) for key in (*row, "max_tokens")] for side in (x, y)]
    assert sent == [[0.5, 0.5, None, 7], [0.9, 0.5, None, 7]]
    said = "\n".join(warnings(loaded))
    assert "candidate.generation.temperature: replaces a row's own temperature in 1 of 1" in said
    assert "generation.top_p: is replaced" in said and "max_tokens" not in said


@pytest.mark.parametrize(
    ("side", "row", "problem"),
    [
        ({"api": "responses"}, {"generation": {"stop": "."}}, "the setting stop"),
        ({"api": "responses", "generation": {"top_k": 1}}, {}, "{top_k: null}"),
        ({"api": "anthropic"}, {"response_format": "json_object"}, "json_object"),
        ({"api": "anthropic"}, showing(url="data:image/bmp;base64,AA"), "image/bmp"),
        ({"api": "anthropic"}, {"generation": {"max_tokens": None}}, "without max_tokens"),
        ({"api": "anthropic"}, {"generation": {"top_logprobs": 1}}, "the setting top_logprobs"),
        ({"api": "anthropic"}, showing(detail="low"), "detail: low"),
        ({"api": "gemini"}, showing(url="https://example.com/picture"), "does not show its type"),
        ({"api": "gemini"}, {"messages": [RESULT]}, "result without its call"),
        (
            {"api": "gemini"},
            {"messages": [{"role": "user", "content": "a", "name": "b"}]},
            "`name`",
        ),
        (
            {"api": "gemini"},
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "lacks 'image_url'",
        ),
        *(
            (
                {"api": api},
                {"messages": [{"role": "user", "content": [{"type": "video_url"}]}]},
                "video_url",
            )
            for api in APIS[1:]
        ),
        ({}, {"tool_choice": "required"}, "a tool_choice without tools"),
        ({"mode": "completions"}, {"tools": [NAMED]}, "`mode: completions` cannot send tools"),
        ({"mode": "completions"}, showing(), "an image"),
        (APP, showing(), 'put "{{messages}}"'),
        (APP, {"messages": [CALL, RESULT]}, "an earlier tool call"),
        (APP, {"response_format": SHAPE}, 'put "{{response_format}}"'),
        (APP, {"generation": {"top_p": 0.5}}, 'put "{{top_p}}"'),
        ({"api": "transformers", "model": "m"}, {"response_format": SHAPE}, "response_format"),
    ],
)
def test_what_an_api_cannot_express_is_refused(cli, tmp_path, side, row, problem):
    side = side if side.get("api") in ("http", "transformers") else UNUSED | side
    rows = ["Fine", {"id": "odd", **({} if "messages" in row else {"prompt": "Hi"}), **row}]
    path = write_policy(tmp_path, side, UNUSED, prompts=rows, generation={"max_tokens": 5})
    done = cli("check", path)
    said = " ".join(done.err.split())
    assert done.status == 2 and "bot.yaml:2: reference: api" in said and problem in said
    assert ("'odd'" in said) == bool(row)


@pytest.mark.parametrize("api", APIS[1:])
def test_calls_without_ids_and_a_tools_picture_are_translated(server, api):
    fake = server(lambda _: whole(api, Turn("ok")))
    result = RESULT | {"content": showing()["messages"][0]["content"]}
    (prompt,) = inline_prompts([{"messages": [{"role": "user", "content": "Hi"}, CALL, result]}])
    assert ask(fake.endpoint(api=api), prompt, max_tokens=5).text == "ok"
    sent = json.dumps(fake.bodies[0])
    assert "AAAA" in sent and sent.count('"f"' if api == "gemini" else "call_2_1") == 2


def test_a_template_and_a_function_get_a_rows_settings(server):
    fake, (prompt,) = server(), inline_prompts([ROW])
    request = {name: f"{{{{{name}}}}}" for name in ("prompt", "tool_choice", "temperature")}
    plain = Prompt.of("Hi", tool_choice="none", generation={"temperature": 0.25})
    ask({"api": "http", "url": fake.url, "request": request}, plain, temperature=1)
    assert fake.bodies == [{"prompt": "Hi", "tool_choice": "none", "temperature": 0.25}]
    said = ask({"api": "python", "call": f"{__name__}:tell"}, prompt, temperature=1, top_p=0.5)
    assert json.loads(said.text) == [SHAPE, {"temperature": 0, "top_p": 0.5}]


def tell(prompt, generation):
    return json.dumps([prompt.response_format, generation])


@pytest.mark.models
def test_a_local_model_gives_each_row_its_own_settings():
    spec = {"api": "transformers", "model": "distilbert/distilgpt2"}
    rows = [Prompt.of("One, two,", generation=n and {"max_tokens": n}) for n in (2, None, 5, 2)]
    replies = ask(spec, *rows, max_tokens=3, temperature=0)
    assert [reply.completion_tokens for reply in replies] == [2, 3, 5, 2]


def test_settings_that_an_older_release_did_not_read_begin_no_epoch(database, tmp_path):
    def loaded(row):
        path = write_policy(tmp_path, {"api": "recorded"}, UNUSED, prompts=[row])
        return load_policy(path)

    old, new = loaded({"prompt": "Hi", "tools": ROW["tools"]}), loaded(ROW)
    assert fingerprint(old) != fingerprint(new)
    register(database, old)
    with database.write() as connection:
        # Format 0001 stored none.
        connection.execute(schema.policies.update().values(receivers=None))
        bank.deposit(
            connection, baseline_source(old), [bank.BankEntry(old.prompts[0], Reply("a"), 0)]
        )
    assert register(database, new) is None
    with database.read() as connection:
        assert bank.remaining(connection, baseline_source(new)) == 1
    assert register(database, old) == "the policy changed: prompts"


def candidate(reason, *parts):
    return {"candidates": [{"finishReason": reason, "content": {"parts": list(parts)}}]}


def response(status, *content, **more):
    return {"status": status, "output": [{"type": "message", "content": list(content)}], **more}


def gemini_error(status, message):
    return Answer({"error": {"code": status, "message": message}}, status)


@pytest.mark.parametrize(
    ("api", "answer", "wanted"),
    [
        ("gemini", {"promptFeedback": {"blockReason": "OTHER"}}, "filtered"),
        *(
            ("gemini", candidate(reason), "filtered")
            for reason in ("SAFETY", "RECITATION", "MODEL_ARMOR")
        ),
        ("gemini", {"candidates": [{"finishReason": "MAX_TOKENS"}]}, "length"),
        ("gemini", candidate("OTHER", {"text": "a"}), "aborted"),
        ("gemini", {"usageMetadata": {}}, "no_choices"),
        ("gemini", gemini_error(400, "API key not valid. Please pass a valid API key."), "auth"),
        (
            "gemini",
            gemini_error(
                400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."
            ),
            "context_length",
        ),
        ("responses", response("completed", {"type": "refusal", "refusal": "No."}), "filtered"),
        (
            "responses",
            response("incomplete", incomplete_details={"reason": "content_filter"}),
            "filtered",
        ),
        ("responses", response("incomplete"), "length"),
        ("responses", response("failed", error={"code": "server_error"}), "server_error"),
        *(
            ("responses", response(status), "aborted")
            for status in ("failed", "cancelled", "queued")
        ),
    ],
)
def test_the_newer_apis_answers_are_sorted(server, api, answer, wanted):
    got = ask(server(lambda _: answer).endpoint(api=api, retries=0))
    assert (got.reason if isinstance(got, Failure) else got.unknown_finish or got.finish) == wanted


def test_a_call_that_gemini_could_not_parse_is_a_broken_call(server):
    fake = server(lambda _: candidate("MALFORMED_FUNCTION_CALL"))
    assert ask(fake.endpoint(api="gemini")).tool_calls == (("", ""),)


def test_gemini_on_vertex(server, monkeypatch):
    monkeypatch.setenv("TOKEN", "ya29.abc")
    fake, path = server(lambda _: candidate("STOP")), "/v1/projects/p/locations/l/publishers/google"
    ask({"api": "gemini", "url": fake.url + path, "model": "models/g", "api_key_env": "TOKEN"})
    (request,) = fake.requests
    assert request["path"] == f"{path}/models/g:generateContent" and "store" not in request["body"]
    assert request["headers"]["authorization"] == "Bearer ya29.abc"


def test_only_what_the_environment_names_goes_through_its_proxy(server, monkeypatch):
    proxy, fake = server(lambda _: "by proxy"), server(lambda _: "directly")
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "")
    login = fake.endpoint(url=f"http://me:p%40ss@{urlsplit(fake.url).netloc}/v1")
    assert ask(login).text == "by proxy"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert ask(login).text == "directly"
    for receiver in (proxy, fake):
        assert receiver.requests[0]["headers"]["authorization"] == "Basic bWU6cEBzcw=="
