"""The applications that benchmarks/server.py compares. Each imports only its own library."""

import os
from typing import Any

SYSTEM_PROMPT = "You are a careful assistant."


def create_loopbook_app() -> Any:
    """Default settings, so the journal is on."""
    from loopbook import Agent, Model
    from loopbook.server import Principal, create_app

    async def authenticate(request: Any) -> Principal:
        return Principal(request.headers["authorization"])

    model = Model(f"openai-chat:{os.environ['BENCH_MODEL']}", base_url=os.environ["BENCH_URL"], api_key="none")
    return create_app(Agent(model, system=SYSTEM_PROMPT), authenticate=authenticate)


def create_pydantic_ai_app() -> Any:
    """It stores nothing and authenticates nobody."""
    from openai import AsyncOpenAI
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.ui.vercel_ai import VercelAIAdapter
    from starlette.applications import Starlette
    from starlette.routing import Route

    client = AsyncOpenAI(base_url=os.environ["BENCH_URL"], api_key="none", max_retries=0)
    model = OpenAIChatModel(os.environ["BENCH_MODEL"], provider=OpenAIProvider(openai_client=client))
    agent = Agent(model, instructions=SYSTEM_PROMPT)

    async def post_message(request: Any) -> Any:
        return await VercelAIAdapter.dispatch_request(request, agent=agent)

    return Starlette(routes=[Route("/chat", post_message, methods=["POST"])])
