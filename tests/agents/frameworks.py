"""This module builds one agent in each framework, as a user would. It knows nothing of shiftwatch.

Each builder takes a server's URL and a model's name, and returns a function that runs one episode.
`python frameworks.py SETUP URL MODEL TASK...` runs the tasks with an instrumentation, and exports
their spans as OpenTelemetry's environment variables say. The task `SIDE:TASK` runs inside a span of
the application's own, which names that side.
"""

import asyncio
import sys
from contextlib import nullcontext
from functools import partial
from pkgutil import resolve_name
from types import SimpleNamespace

INSTRUCTIONS = "You work for a shop."
MAX_STEPS = 30


class Refused(Exception):
    pass


def verify_identity(customer: str):
    """Check who the customer is."""
    return "verified"


def find_order(order: int):
    """Look an order up."""
    return {"order": order, "state": "shipped"}


def refund(order: int):
    """Pay an order back."""
    if order == 13:
        raise Refused("The bank is closed.")
    return "refunded"


def openai_agents(url, model, chat=False):
    import agents
    import openai

    client = openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0)
    kind = agents.OpenAIChatCompletionsModel if chat else agents.OpenAIResponsesModel
    tools = list(map(agents.function_tool, (verify_identity, find_order, refund)))
    agent = agents.Agent("shop", instructions=INSTRUCTIONS, model=kind(model, client), tools=tools)

    async def run(prompt):
        result = await agents.Runner.run(agent, prompt.text, max_turns=MAX_STEPS)
        usage = result.context_wrapper.usage
        return {"messages": result.to_input_list(), "usage": usage}

    return run


def pydantic_ai(url, model):
    from pydantic_ai import Agent, ModelRetry, UsageLimits
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel(model, provider=OpenAIProvider(base_url=url, api_key="none"))
    agent = Agent(model, name="shop", instructions=INSTRUCTIONS)
    agent.tool_plain(verify_identity)
    agent.tool_plain(find_order)

    @agent.tool_plain(name="refund")
    def refund_or_retry(order: int):
        try:
            return refund(order)
        except Refused as error:
            raise ModelRetry(str(error)) from error

    async def run(prompt):
        result = await agent.run(prompt.text, usage_limits=UsageLimits(request_limit=MAX_STEPS))
        return result.new_messages()

    return run


def langgraph(url, model):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    tools = [verify_identity, find_order, refund]
    bound = ChatOpenAI(model=model, base_url=url, api_key="none", max_retries=0).bind_tools(tools)

    def think(state):
        return {"messages": [bound.invoke([("system", INSTRUCTIONS), *state["messages"]])]}

    builder = StateGraph(MessagesState)
    builder.add_node(think).add_node("tools", ToolNode(tools, handle_tool_errors=Refused))
    builder.add_edge(START, "think").add_edge("tools", "think")
    graph = builder.add_conditional_edges("think", tools_condition).compile()

    def run(prompt):
        state = graph.invoke({"messages": prompt.text}, {"recursion_limit": 2 * MAX_STEPS})
        return state["messages"]

    return run


AGENTS = {
    "openai-agents": openai_agents,
    "openai-agents-chat": partial(openai_agents, chat=True),
    "pydantic-ai": pydantic_ai,
    "langgraph": langgraph,
}
_OPENINFERENCE, _OPENLLMETRY = "openinference.instrumentation", "opentelemetry.instrumentation"
INSTRUMENTORS = {
    "openai-agents+openinference": f"{_OPENINFERENCE}.openai_agents:OpenAIAgentsInstrumentor",
    "openai-agents-chat+openinference": f"{_OPENINFERENCE}.openai_agents:OpenAIAgentsInstrumentor",
    "openai-agents+openllmetry": f"{_OPENLLMETRY}.openai_agents:OpenAIAgentsInstrumentor",
    "pydantic-ai+builtin": None,
    "langgraph+openinference": f"{_OPENINFERENCE}.langchain:LangChainInstrumentor",
    "langgraph+openllmetry": f"{_OPENLLMETRY}.langchain:LangchainInstrumentor",
}


def instrument(setup):
    if setup.startswith("openai-agents"):
        resolve_name("agents:set_trace_processors")([])  # The default one uploads to OpenAI.
    if instrumentor := INSTRUMENTORS[setup]:
        resolve_name(instrumentor)().instrument()
    else:
        resolve_name("pydantic_ai:Agent").instrument_all()


async def main(setup, url, model, *tasks):
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    instrument(setup)
    run = AGENTS[setup.partition("+")[0]](url, model)
    for task in tasks:
        side, _, text = task.rpartition(":")
        root = trace.get_tracer("app").start_as_current_span("request") if side else nullcontext()
        try:
            with root as span:
                if asyncio.iscoroutine(result := run(SimpleNamespace(text=text))):
                    await result
                if span:
                    span.set_attributes({"app.solved": True, "app.arm": side, "app.task": text})
                    print(f"{span.get_span_context().trace_id:032x}")
        except Exception as error:
            print(type(error).__name__)
    provider.shutdown()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
