"""These tests hold the dialects against the types of the installed SDKs."""

import json
from typing import get_args

import pytest
from pydantic import TypeAdapter

from monitor.domain.messages import Reply
from monitor.reading.outcomes import FINISHES, ending_of, outcome_of
from monitor.reading.replies import answer_of
from monitor.reading.requests import request_of
from tests.reading.samples import ANSWER, EXPECTED, MESSAGES, PORT, SAMPLES
from tests.reading.test_four_ways import RETURNED, summary
from tests.support import ask

pytestmark = pytest.mark.xdist_group("sdks")  # The packages are slow to import.
FUNCTION = {"api": "python", "call": "tests.reading.test_four_ways:function"}


def words(kind):
    """Return the texts in a type that is made of literals."""
    if isinstance(kind, str):
        return [kind]
    return [word for inner in get_args(kind) for word in words(inner)]


def field(model, name):
    return words(model.model_fields[name].annotation)


def bedrock_shape(name):
    from botocore.loaders import create_loader
    from botocore.model import ServiceModel

    service = create_loader().load_service_model("bedrock-runtime", "service-2")
    return ServiceModel(service).shape_for(name)


def finish_reasons():
    import anthropic.types
    from google.genai.types import FinishReason
    from openai.types import CompletionChoice, responses
    from openai.types.chat.chat_completion import Choice
    from opentelemetry.util.genai import types

    return {
        "chat": field(Choice, "finish_reason"),
        "completions": field(CompletionChoice, "finish_reason"),
        "status": words(responses.ResponseStatus),
        "incomplete": field(responses.response.IncompleteDetails, "reason"),
        "anthropic": words(anthropic.types.StopReason),
        "beta": words(anthropic.types.beta.BetaStopReason),
        "gemini": [reason.value for reason in FinishReason if "UNSPECIFIED" not in reason.value],
        "bedrock": bedrock_shape("StopReason").enum,
        "opentelemetry": words(types.FinishReason),
    }


def test_every_finish_reason_of_an_sdk_is_sorted():
    """If this fails, add the new reason to the `finishes` of its dialect."""
    for sdk, reasons in finish_reasons().items():
        assert len(reasons) > 2, sdk
        assert not [reason for reason in reasons if reason.lower() not in FINISHES], sdk


@pytest.mark.parametrize(
    ("ending", "reasons"),
    [
        ("length", "CONTINUATION reasoning_deadline_exceeded max_messages pause_turn"),
        ("filtered", "ESCALATION LANGUAGE guardrail_intervened FinishReason.SAFETY"),
        ("lost", "PUP_LIMITED_DISABLED MISSING_THOUGHT_SIGNATURE schema_enforcement_failed"),
    ],
)
def test_a_reason_for_trouble_is_no_normal_end(ending, reasons):
    assert {ending_of(reason) for reason in reasons.split()} == {ending}


def test_no_item_or_block_of_an_sdk_loses_or_changes_the_words_beside_it():
    from anthropic.types.beta import BetaContentBlock
    from openai.types.responses import ResponseOutputItem

    fields = {"id": "i", "call_id": "c", "name": "f", "output": "x", "thinking": "x", "input": {}}
    for union, dialect, key in (
        (ResponseOutputItem, "responses", "output"),
        (BetaContentBlock, "anthropic", "content"),
    ):
        kinds = {kind for model in get_args(get_args(union)[0]) for kind in field(model, "type")}
        assert len(kinds) > 10
        for kind in kinds - {"message", "text"}:
            body = SAMPLES[dialect][1]["words"]
            reply = outcome_of(answer_of(body | {key: [fields | {"type": kind}, *body[key]]}))
            assert isinstance(reply, Reply) and reply.text == ANSWER, kind


@pytest.mark.parametrize("dialect", ["openai", "responses", "anthropic", "gemini"])
def test_an_sdk_s_objects_give_what_their_json_gives(dialect):
    from anthropic.types import Message
    from google.genai.types import GenerateContentResponse
    from openai.types.chat import ChatCompletion
    from openai.types.responses import Response

    build = {
        "openai": lambda body: ChatCompletion.construct(**body),
        "responses": lambda body: Response.construct(**body),
        "anthropic": lambda body: Message.construct(**body),
        "gemini": lambda body: GenerateContentResponse.model_validate_json(json.dumps(body)),
    }[dialect]
    for name in ("words", "two calls", "cut", "block"):
        RETURNED.append(value := build(SAMPLES[dialect][1][name]))
        dumped = outcome_of(answer_of(value.model_dump(mode="json", warnings=False)))
        assert summary(ask(FUNCTION)) == summary(dumped) == EXPECTED[name]


def test_gemini_s_request_is_read_as_its_sdk_saves_it():
    from google.genai import types

    sample = SAMPLES["gemini"][0]
    contents = TypeAdapter(list[types.Content]).validate_python(sample["contents"])
    config = types.GenerateContentConfig(
        system_instruction=sample["systemInstruction"],
        tools=sample["tools"],
        response_mime_type="application/json",
        response_schema=types.Schema(
            type="ARRAY", items=types.Schema(type="STRING", nullable=True)
        ),
        tool_config={
            "function_calling_config": {"mode": "ANY", "allowed_function_names": ["tide"]}
        },
    )
    saved = {"contents": [content.model_dump(mode="json") for content in contents]}
    request = request_of(saved | {"config": config.model_dump(mode="json")})
    assert (tuple(request.messages), request.tools) == (MESSAGES, request_of(sample).tools)
    schema = {"type": "array", "items": {"type": ["string", "null"]}}
    assert request.settings["response_format"] == {"type": "json_schema", "schema": schema}
    assert request.settings["tool_choice"] == {"type": "function", "name": "tide"}


def test_bedrock_s_samples_fit_its_service_model():
    from botocore.validate import ParamValidator

    request, replies = SAMPLES["bedrock"]
    values = [("ConverseRequest", request)]
    for name, reply in replies.items():
        events = (("ConverseStreamOutput", event) for event in reply)
        values += events if name.endswith("stream") else [("ConverseResponse", reply)]
    shapes = {name: bedrock_shape(name) for name in dict(values)}
    for name, value in values:
        report = ParamValidator().validate(value, shapes[name])
        assert not report.has_errors(), report.generate_report()


def test_langchain_s_messages_are_read_however_they_are_saved():
    from langchain_core import messages
    from langchain_core.load import dumpd

    call = {"name": "tide", "args": PORT, "id": "c1"}
    turns = [
        messages.SystemMessage(MESSAGES[0]["content"]),
        messages.HumanMessage(MESSAGES[1]["content"]),
        messages.AIMessage("", tool_calls=[call]),
        messages.ToolMessage(MESSAGES[3]["content"], tool_call_id="c1"),
    ]
    forms = dumpd(turns), messages.messages_to_dict(turns), [turn.model_dump() for turn in turns]
    assert [tuple(request_of(form).messages) for form in forms] == [MESSAGES] * 3
    RETURNED.append(turns[2])
    assert summary(ask(FUNCTION)) == EXPECTED["call"]
