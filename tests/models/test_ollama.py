"""The context window of an Ollama model, from a loopback server that follows Ollama's documented API."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as LoopbackServer

from loopbook import Agent, Model, StepSettings


@asynccontextmanager
async def serve_ollama(loaded_models):
    async def load_model(request):
        if await request.json() != {"model": "qwen"}:
            raise web.HTTPNotFound
        loaded_models["qwen:latest"] = 32_768
        return web.json_response({"done": True, "done_reason": "load"})

    async def list_models(_):
        models = [{"name": name, "context_length": window} for name, window in loaded_models.items()]
        return web.json_response({"models": models})

    async def show_model(_):
        return web.json_response({"model_info": {"general.architecture": "glm", "glm.context_length": 200_000}})

    async def complete_chat(_):
        return web.json_response({"choices": [{"message": {"content": "Done."}, "finish_reason": "stop"}]})

    application = web.Application()
    application.router.add_post("/v1/chat/completions", complete_chat)
    application.add_routes(
        [web.post("/api/generate", load_model), web.get("/api/ps", list_models), web.post("/api/show", show_model)]
    )
    async with LoopbackServer(application) as server:
        yield str(server.make_url("/"))


@pytest.mark.parametrize(
    ("name", "settings", "expected_window"),
    [("qwen", {}, 32_768), ("qwen", {"context_window": 900}, 900), ("glm:cloud", {}, 200_000), ("unknown", {}, 4_096)],
)
def test_window_is_the_one_that_chat_requests_get(monkeypatch, name, settings, expected_window):
    monkeypatch.delenv("OLLAMA_CONTEXT_LENGTH", raising=False)

    async def discover_windows():
        loaded_models = {"other:latest": 8_192}
        async with serve_ollama(loaded_models) as url:
            model = Model(f"ollama:{name}", base_url=url, **settings)
            await model.discover_context_window()
            first_window = model.context_window
            loaded_models["qwen:latest"] = 131_072  # as if another client had set num_ctx
            await model.discover_context_window()
            return first_window, model.context_window

    assert asyncio.run(discover_windows()) == (expected_window, expected_window)


def test_first_prompt_may_exceed_the_assumed_window(monkeypatch):
    monkeypatch.delenv("OLLAMA_CONTEXT_LENGTH", raising=False)

    async def run_agent():
        async with serve_ollama({}) as url:
            model = Model("ollama:qwen", base_url=url, stream=False)
            run = await Agent(model, system="word " * 8_000).arun("Go.")
            return run.output, model.context_window

    assert asyncio.run(run_agent()) == ("Done.", 32_768)


def test_model_that_only_prepare_step_returns_gets_its_window(monkeypatch):
    monkeypatch.delenv("OLLAMA_CONTEXT_LENGTH", raising=False)

    async def run_agent():
        async with serve_ollama({}) as url:
            settings = StepSettings(model=Model("ollama:qwen", base_url=url, stream=False))
            agent = Agent(Model("vllm:unused", base_url=url), system="word " * 8_000, prepare_step=lambda _: settings)
            return await agent.arun("Go.")

    assert asyncio.run(run_agent()).output == "Done."
