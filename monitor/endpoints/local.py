"""This endpoint runs a transformers model in this process, and batches concurrent requests."""

import asyncio
import json
import re
import threading
import time
from dataclasses import replace
from typing import Any

from monitor.config.endpoint import Generation, TransformersSpec
from monitor.domain.errors import ShiftwatchError
from monitor.domain.messages import Failure, Outcome, Prompt, Reply
from monitor.domain.reasoning import tidy
from monitor.domain.text import one_line
from monitor.endpoints.conversation import (
    Inexpressible,
    conversation,
    plain_text,
    require_text,
    settings_for,
)
from monitor.models import hub
from monitor.reading.outcomes import tool_call

DEFAULT_MAX_TOKENS = 128
_GATHER_SECONDS = 0.01
_TOOL_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


class LocalEndpoint:
    def __init__(self, spec: TransformersSpec, generation: Generation) -> None:
        self.concurrency = spec.concurrency
        self._spec = spec
        self._generation = generation
        self._loaded: hub.Loaded | None = None
        self._problem = ""
        self._waiting: list[tuple[Prompt, asyncio.Future[Outcome]]] = []
        self._worker: asyncio.Task[None] | None = None
        self._closed = threading.Event()

    @classmethod
    def body(cls, spec: TransformersSpec, generation: Generation, prompt: Prompt) -> None:
        require_text(prompt, tools=spec.mode == "chat", fix="remove it, or put a server in front")

    async def prepare(self) -> None:
        spec = self._spec
        try:
            self._loaded = self._loaded or await asyncio.to_thread(
                hub.load, "AutoModelForCausalLM", spec.model, spec.revision, spec.device
            )
        except ShiftwatchError as error:
            self._problem = str(error)

    async def turn(self) -> None:
        pass  # A local model has no rate limit.

    async def ask(self, prompt: Prompt) -> Outcome:
        if self._loaded is None:
            return Failure("dropped", "model_load", self._problem)
        try:
            self.body(self._spec, self._generation, prompt)
        except Inexpressible as error:
            return Failure("lost", "bad_prompt", str(error))
        future: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._waiting.append((prompt, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work(self._loaded))
        return await future

    async def aclose(self) -> None:
        self._closed.set()
        if self._worker:
            await self._worker

    async def _work(self, loaded: hub.Loaded) -> None:
        while self._waiting:
            await asyncio.sleep(_GATHER_SECONDS)
            # A batch has one set of settings.
            shared, first = self._waiting[0][0].generation, self._waiting[: self.concurrency]
            batch = {future: prompt for prompt, future in first if prompt.generation == shared}
            self._waiting = [request for request in self._waiting if request[1] not in batch]
            if not (batch := {future: batch[future] for future in batch if not future.done()}):
                continue
            try:
                outcomes = await asyncio.to_thread(self._generate, loaded, list(batch.values()))
            except Exception as error:  # Memory may run out, or a template may reject a role.
                outcomes = [Failure("lost", "model_error", one_line(repr(error)))] * len(batch)
            for future, outcome in zip(batch, outcomes, strict=True):
                if not future.done():
                    future.set_result(outcome)

    def _encode(self, tokenizer: Any, prompt: Prompt) -> list[int]:
        settings = settings_for(prompt, self._generation, self._spec)
        if self._spec.mode == "completions" or not tokenizer.chat_template:
            return tokenizer(plain_text(prompt, settings))["input_ids"]
        return tokenizer.apply_chat_template(
            conversation(prompt, settings),
            tools=list(prompt.tools) or None,
            add_generation_prompt=True,
            return_dict=True,
        )["input_ids"]

    def _generate(self, loaded: hub.Loaded, prompts: list[Prompt]) -> list[Outcome]:
        settings = settings_for(prompts[0], self._generation, self._spec)
        limit = settings.max_tokens or DEFAULT_MAX_TOKENS
        with loaded.lock:
            encoded = [self._encode(loaded.tokenizer, prompt) for prompt in prompts]
            fits = [len(tokens) + limit <= loaded.context for tokens in encoded]
            fitting = [tokens for tokens, fit in zip(encoded, fits, strict=True) if fit]
            outcomes = iter(self._sample(loaded, fitting, settings, limit) if fitting else [])
        return [next(outcomes) if fit else Reply("", "context_length") for fit in fits]

    def _sample(
        self, loaded: hub.Loaded, encoded: list[list[int]], settings: Generation, limit: int
    ) -> list[Outcome]:
        import torch

        model, tokenizer = loaded.model, loaded.tokenizer
        inputs = tokenizer.pad({"input_ids": encoded}, padding_side="left", return_tensors="pt")
        # Unset settings mean what they do in OpenAI's API, not what the model's files suggest.
        sampling: dict[str, Any] = {"do_sample": settings.temperature != 0}
        if sampling["do_sample"]:
            sampling["temperature"] = settings.temperature or 1.0
            sampling |= {"top_p": settings.top_p or 1.0, "top_k": settings.top_k or 0}
        started = time.monotonic()

        def give_up(ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            late = self._closed.is_set() or time.monotonic() - started > self._spec.timeout
            return torch.full((len(ids),), late, device=ids.device)

        first_logprobs: list[torch.Tensor] = []

        def keep_first(_module: Any, _inputs: Any, output: Any) -> None:
            first_logprobs.append(output.logits[:, -1].float().log_softmax(dim=1))
            hook.remove()

        hook = model.register_forward_hook(keep_first)
        output = model.generate(
            **inputs.to(model.device),
            **sampling,
            max_new_tokens=limit,
            pad_token_id=tokenizer.pad_token_id,
            stopping_criteria=[give_up],
            stop_strings=list(settings.stop) if settings.stop else None,
            tokenizer=tokenizer,
        )
        rows = output[:, inputs["input_ids"].shape[1] :].tolist()
        latency = time.monotonic() - started
        outcomes = []
        for row, prompt, logprobs in zip(rows, encoded, first_logprobs[0], strict=True):
            outcome = self._decode(loaded, row, settings.stop or (), limit)
            if isinstance(outcome, Reply):
                values, ids = logprobs.topk(settings.top_logprobs or 0)
                tokens = (tokenizer.decode([token]) for token in ids.tolist())
                top = tuple(zip(tokens, values.clamp(min=-100).tolist(), strict=True))
                outcome = replace(outcome, logprobs=top, prompt_tokens=len(prompt), latency=latency)
                outcome = _with_tool_calls(tidy(outcome))
            outcomes.append(outcome)
        return outcomes

    def _decode(
        self, loaded: hub.Loaded, tokens: list[int], stops: tuple[str, ...], limit: int
    ) -> Outcome:
        ends = end_tokens(loaded.model, loaded.tokenizer)
        length = next((index for index, token in enumerate(tokens) if token in ends), len(tokens))
        text = decoded = loaded.tokenizer.decode(tokens[:length])
        for stop in filter(None, stops):
            text = text.partition(stop)[0]
        finished = length < len(tokens) or text != decoded
        if not finished and length < limit:
            return Failure("lost", "timeout", f"no reply in {self._spec.timeout:g} s")
        return Reply(
            text=text,
            finish="stop" if finished else "length",
            completion_tokens=length,
            model=self._spec.model,
        )


def end_tokens(model: Any, tokenizer: Any) -> set[int]:
    eos = model.generation_config.eos_token_id
    return {*(eos if isinstance(eos, list) else [eos]), tokenizer.pad_token_id}


def _with_tool_calls(reply: Reply) -> Reply:
    """Read calls in the common `<tool_call>` form. Broken ones stay in the text."""
    try:
        parsed = [json.loads(text) for text in _TOOL_CALL.findall(reply.text)]
        calls = tuple(tool_call(call["name"], call.get("arguments", {})) for call in parsed)
    except (ValueError, LookupError, TypeError, RecursionError):
        return reply
    return replace(reply, text=_TOOL_CALL.sub("", reply.text), tool_calls=calls)
