"""These tests read prompts in published layouts, in YAML and in plain text."""

import json

import pytest
from jsonschema import Draft202012Validator

from monitor import InputError, Prompt
from monitor.datasets.prompts import inline_prompts, load_prompts
from monitor.policy.fingerprint import fingerprint
from monitor.policy.loaded import load_policy
from tests.support import write_policy

SIDE = {"api": "openai", "url": "http://127.0.0.1:1/v1", "model": "m"}
TURNS = [{"number": 1, "turns": ["Sing.", "Louder."]}, {"number": 2, "turns": ["Sit.", "Stay."]}]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}


@pytest.fixture
def load(tmp_path):
    def load(content, name="a.jsonl", **options):
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (tmp_path / name).write_text(text, encoding="utf-8")
        return load_prompts(name, tmp_path, **options)

    return load


def texts(prompts):
    return [prompt.text for prompt in prompts]


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def called(identifier):
    function = {"name": "weather", "arguments": '{"city": "Oslo"}'}
    calls = [{"id": identifier, "type": "function", "function": function}]
    return said("assistant", None, tool_calls=calls), said("tool", "Rain", tool_call_id=identifier)


@pytest.mark.parametrize(
    ("rows", "column", "wanted"),
    [
        (TURNS, "turns.0", ["Sing.", "Sit."]),
        (TURNS, "Turns.-1", ["Louder.", "Stay."]),
        (TURNS, None, ["Sing.", "Sit."]),
        (TURNS[:1], None, ["Sing."]),
        ([{"messages": [said("human", "Hum."), said("gpt", "Hm.")]}], None, ["Hum."]),
        ([{"turns": [{"content": "Sing."}]}], None, ["Sing."]),
        ([{"a": [[{"b": "x"}, {"b": ["y", "z"]}]]}], "a.0.-1.b.1", ["z"]),
        ([{"a": {"0": "key"}}, {"a.0": "whole", "a": ["item"]}], "a.0", ["key", "whole"]),
        ([{"prompts": ["a", "b"]}, {"page": [{"prompt": "c"}]}], None, ["a", "b", "c"]),
    ],
)
def test_a_column_reaches_into_lists(load, rows, column, wanted):
    assert texts(load(rows, columns=column and {"prompt": column})) == wanted


@pytest.mark.parametrize(
    ("rows", "column", "message"),
    [
        ([{"n": 1, "steps": ["a", "b"]}] * 2, None, r":1: has no 'prompt'.*steps\.0 is the first"),
        ([{"n": 1, "steps": ["a", "b"]}], None, ":1: has no 'prompt'"),
        (TURNS, "turns.2", ":1: has no 'turns.2'"),
        (TURNS, "turns.-3", ":1: has no 'turns.-3'"),
        (TURNS, "turn.0", ":1: has no 'turn.0'"),
        (TURNS, "turns", ":1: prompt must be text, and is a list; pick an item"),
        ([{"conversations": [{"from": "narrator", "value": "x"}]}], None, "1 is from 'narrator'"),
        ([{"conversations": [{"from": "gpt", "value": "x"}]}], None, "has no turn from a user"),
        ([{"conversations": [{"from": "human"}]}], None, ":1: turn 1 has no value"),
        ([{"conversations": [{"from": "function_call", "value": "x"}]}], None, "is no tool call"),
        ([{"custom_id": "e", "body": {"input": "x"}}], None, ":1: is a batch request without"),
        ([{"custom_id": "e", "params": {}}], None, ":1: a message or a tool lacks 'messages'"),
        ([{"question": "x", "function": [{"name": "a.b"}, {"name": "a_b"}]}], None, "rename one"),
    ],
)
def test_a_row_that_cannot_be_read_is_named(load, rows, column, message):
    with pytest.raises(InputError, match=message):
        load(rows, columns=column and {"prompt": column})


@pytest.mark.parametrize("key", ["conversations", "conversation"])
@pytest.mark.parametrize("named", [False, True])
def test_sharegpt_ends_before_its_last_reply(load, key, named):
    call = json.dumps({"name": "weather", "arguments": {"city": "Oslo"}})
    speakers = ["system", "Human", "function_call", "observation", "gpt", "user", "chatgpt"]
    values = ["Be brief.", "Oslo?", call, "Rain", "Wet.", "Sure?", "Yes."]
    turns = [{"from": a, "value": b, "weight": 1} for a, b in zip(speakers, values, strict=True)]
    row = {"id": "s", key: turns, "tools": json.dumps([WEATHER["function"]])}
    (prompt,) = load(json.dumps([row], indent=1), "a.json", columns=named and {"messages": key})
    start = said("system", "Be brief."), said("user", "Oslo?")
    end = said("assistant", "Wet."), said("user", "Sure?")
    assert prompt == Prompt((*start, *called("call_3_1"), *end), "s", tools=(WEATHER,))


def test_tools_elsewhere_stay_as_written_so_that_no_epoch_ends(load):
    function = {"name": "geo.hull", "parameters": {"type": "dict"}}
    (prompt,) = load([{"prompt": "Hull?", "tools": [function]}])
    assert prompt.tools[0]["function"] == function


@pytest.mark.parametrize(
    "columns",
    [None, *({"messages": column, "tools": "function"} for column in ("question", "question.0"))],
)
def test_berkeley_functions_get_valid_schemas_and_names(load, columns):
    point = {"type": "tuple", "items": [{"type": "float"}, {"type": ["float", "null"]}]}
    options = {"type": "dict", "default": {"type": "dict"}, "properties": {"type": {"type": "any"}}}
    properties = {"points": {"type": "array", "items": point}, "options": options}
    function = {"name": "geo.hull", "parameters": {"type": "dict", "properties": properties}}
    question = [[said("user", "Hull?")], [said("user", "Again.")]]
    row = {"id": "b", "question": question, "function": [function], "expected": "geo.hull"}
    (prompt,) = load([row], columns=columns)
    assert (prompt.id, prompt.text, prompt.expected) == ("b", "Hull?", ("geo_hull",))
    (function,) = (tool["function"] for tool in prompt.tools)
    Draft202012Validator.check_schema(schema := function["parameters"])
    assert function["name"] == "geo_hull"
    assert schema["properties"]["options"]["default"] == {"type": "dict"}
    fits = Draft202012Validator(schema).is_valid
    assert fits({"points": [[0.5, None]], "options": {"type": 3}})
    assert not fits({"points": [["a", 1]]})


def test_batch_requests_of_both_vendors_read_alike(load):
    start = said("system", "Be brief."), said("user", "Oslo?")
    wanted = Prompt((*start, *called("t1")), "r7", tools=(WEATHER,))
    body = {"model": "m", "messages": wanted.messages, "tools": [WEATHER]}
    assert load([{"custom_id": "r7", "body": body}]) == (wanted,)
    use = {"type": "tool_use", "id": "t1", "name": "weather", "input": {"city": "Oslo"}}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": "Rain"}
    params = {
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "messages": [start[1], said("assistant", [use]), said("user", [result])],
        "tools": [{"name": "weather", "input_schema": SCHEMA}],
    }
    request = {"custom_id": "r7", "params": params}
    assert load([request]) == load([{"requests": [request]}], "a.json") == (wanted,)
    body = {"instructions": "Be brief.", "input": "Oslo?"}
    assert load([{"custom_id": "r", "url": "/v1/responses", "body": body}]) == (Prompt(start, "r"),)


def test_a_row_in_our_own_layout_is_taken_as_it_is(load):
    """A prompt that changed would begin a new epoch."""
    messages = (said("user", "Hi", weight=1), said("assistant", "Well,"))
    tools = ({"type": "function", "function": {"name": "a.b", "parameters": {"type": "OBJECT"}}},)
    row = {"custom_id": "x", "turns": ["no"], "messages": messages, "tools": tools}
    assert load([{**row, "expected": "a.b"}]) == (Prompt(messages, None, ("a.b",), tools),)


@pytest.mark.parametrize(
    "first",
    [
        "Tell me what input, prompt, and output mean.",
        "Define model, prompt, token",
        "Spell out cue;prompt;hint for me",
        "model, prompt, token",
        "model,prompt,token",
        "Align this\tprompt",
        "Pick one: hint | prompt | cue",
        '["a", "b"] is what kind of value?',
        "[INST] Hello [/INST]",
        "- one",
    ],
)
def test_plain_text_is_one_prompt_on_each_line(load, first):
    for lines in ([first, "Hum.", "Sing, and dance.", "Sit."], ["Hum.", first, "Sing."]):
        assert texts(load("\n".join(lines), "a.txt")) == lines


def test_prose_is_no_table_even_if_its_commas_line_up(load):
    lines = ["Define model, prompt, and token.", "Name a, b, and c.", "Add 1, 2, and 3."]
    assert texts(load("\n".join(lines), "a.txt")) == lines


@pytest.mark.parametrize(
    "text",
    [
        "id,prompt\n1,Hum.\n",
        "My set\nRow number\tPrompt\n1\tHum.\n",
        "Row number;prompt\n1;Hum.\n",
        "id, prompt, my notes\n1, Hum., none\n",
        "prompt\nHum.\n",
        "# mine\n- prompt: Hum.\n",
        '[\n {"prompt": "Hum."}\n]',
    ],
)
def test_other_formats_are_known_in_a_file_named_as_text(load, text):
    assert texts(load(text, "a.txt")) == ["Hum."]


@pytest.mark.parametrize(
    "spelling", ["no", "On", "True", "010", "1.10", "1e3", "2024-01-02", "1:30"]
)
def test_yaml_keeps_what_was_typed(load, spelling):
    wanted = Prompt.of(spelling, id=spelling, expected=(spelling,))
    rows = f"- prompt: {spelling}\n  id: {spelling}\n  expected: {spelling}\n- {spelling}\n"
    for text in (rows, f"---\nversion: 2\ncases:\n{rows}"):
        assert load(text, "a.yaml") == (wanted, Prompt.of(spelling))
    text = f"- {{q: [{spelling}], n: {spelling}, a: [{spelling}]}}"
    assert load(text, "a.yml", columns={"prompt": "q.0", "id": "n", "expected": "a"}) == (wanted,)
    assert texts(load(f"- messages: [{{role: user, content: {spelling}}}]", "a.yml")) == [spelling]


def test_a_tools_schema_in_yaml_keeps_its_types(load):
    tool = {"name": "f", "parameters": {"properties": {"a": {"const": {"id": 3, "value": True}}}}}
    text = "- prompt: x\n  tools:\n  - name: f\n    parameters:\n      properties:\n"
    text += "        a: {const: {id: 3, value: true}}"
    assert load(text, "a.yaml") == inline_prompts([{"prompt": "x", "tools": [tool]}])


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Hum.\nSing.\n", "is not a YAML list"),
        ("- Hum.\n- expected: x\n", r"a\.yaml:2: has no 'prompt'"),
        ("- prompt: a\n  prompt: b\n", r"a\.yaml:2: .* is also set on line 1"),
        ("- a\n---\n- b\n", ":2: starts a second document"),
        ("# nothing\n", "holds no prompts"),
        (LAUGHS, "use fewer aliases"),
        (f"- &a {'x' * 20_000}\n" + "- *a\n" * 4000, "past the limit of 64 Mi characters"),
        ("- a\n" * 300_000, "over the 1 MiB limit for YAML"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_yaml_is_refused(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text, "a.yaml")


def test_split_gives_several_answers_and_changes_only_who_uses_it(tmp_path):
    def loaded(prompts):
        return load_policy(write_policy(tmp_path, SIDE, SIDE, prompts=prompts))

    (tmp_path / "a.csv").write_text("prompt,expected\nCapital?,Bern; Berne;\nColor?,red\n")
    whole, split = loaded("a.csv"), loaded({"path": "a.csv", "split": ";"})
    assert [prompt.expected for prompt in split.prompts] == [("Bern", "Berne"), ("red",)]
    assert whole.prompts[0].expected == ("Bern; Berne;",)
    rows = [
        {"prompt": "Capital?", "expected": "Bern|Berne"},
        {"prompt": "Color?", "expected": "red"},
    ]
    assert fingerprint(loaded({"rows": rows, "split": "|"})) == fingerprint(split)
    assert fingerprint(loaded({"path": "a.csv", "split": "|"})) == fingerprint(whole)
    with pytest.raises(InputError, match=r"prompts\.split: is empty"):
        loaded({"path": "a.csv", "split": ""})


def test_split_on_the_command_line(cli, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("expected,reference,candidate\n" + "Bern|Berne,Berne,Basel\n" * 3)
    found = json.loads(cli("replay", path, "--scorer", "match", "--split", "|", "--json").out)
    assert (found["mean_reference"], found["mean_candidate"]) == (1, 0)
