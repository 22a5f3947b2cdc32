"""The demo needs a model server whose models can be swapped, and a webhook receiver."""

import asyncio
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from monitor.config.endpoint import Generation, TransformersSpec
from monitor.domain.errors import WorkError
from monitor.domain.messages import Failure, Outcome, Prompt
from monitor.endpoints.local import LocalEndpoint

GENERATION = Generation(max_tokens=12, temperature=0.3, system="Be brief.")
PAIRS = 8
WATCHED = "demo"


class DemoServers:
    """`serving` maps the names that clients ask for to the models that really answer."""

    def __init__(self, original: str, swapped: str) -> None:
        self.serving = dict.fromkeys(("prod", "canary", WATCHED), original)
        self.alerts: list[dict[str, Any]] = []
        self._models = {
            name: LocalEndpoint(
                TransformersSpec(api="transformers", model=name, concurrency=2 * PAIRS), GENERATION
            )
            for name in (original, swapped)
        }
        self.app = Starlette(
            routes=[
                Route("/v1/chat/completions", self._complete, methods=["POST"]),
                Route("/hook", self._receive, methods=["POST"]),
            ]
        )

    async def load(self) -> None:
        for model in self._models.values():
            await model.prepare()
            if isinstance(outcome := await model.ask(Prompt.of("Hello")), Failure):
                raise WorkError(outcome.detail)

    async def aclose(self) -> None:
        await asyncio.gather(*(model.aclose() for model in self._models.values()))

    async def ask(self, name: str, prompt: Prompt) -> Outcome:
        return await self._models[self.serving[name]].ask(prompt)

    async def _complete(self, request: Request) -> Response:
        body = await request.json()
        prompt = Prompt(tuple(body["messages"]), generation={"temperature": body["temperature"]})
        reply = await self.ask(body["model"], prompt)
        if isinstance(reply, Failure):
            return JSONResponse({"error": {"message": reply.detail}}, 500)
        choice = {"message": {"content": reply.text}, "finish_reason": reply.finish}
        usage = {"prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.completion_tokens}
        return JSONResponse({"model": body["model"], "choices": [choice], "usage": usage})

    async def _receive(self, request: Request) -> Response:
        self.alerts.append(await request.json())
        return Response()
