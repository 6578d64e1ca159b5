"""A hand-written loop on the openai SDK.

Variant ``extra-body`` sends the messages through ``extra_body``, which skips the SDK's
per-request walk over the whole transcript.
"""

import asyncio
import json
from typing import Any

from openai import AsyncOpenAI

from .common import API_KEY, MAX_STEPS, SCHEMA, SYSTEM, amain, job, lookup

client = AsyncOpenAI(base_url=job.url, api_key=API_KEY, max_retries=0)


async def complete(messages: list[Any]) -> tuple[str, list[Any]]:
    request: dict[str, Any] = {"model": job.model, "tools": [SCHEMA], "messages": messages}
    if job.variant == "extra-body":
        request |= {"messages": [], "extra_body": {"messages": messages}}
    if not job.stream:
        message = (await client.chat.completions.create(**request)).choices[0].message
        return message.content or "", message.tool_calls or []
    text, calls = [], []
    async for chunk in await client.chat.completions.create(**request, stream=True):
        for choice in chunk.choices:
            text.append(choice.delta.content or "")
            calls += choice.delta.tool_calls or []  # the server sends each call whole
    return "".join(text), calls


async def run(run_id: str, prompt: str) -> str:
    messages: list[Any] = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}]
    for _ in range(MAX_STEPS):
        text, calls = await complete(messages)
        if not calls:
            return text
        messages.append({"role": "assistant", "tool_calls": [call.to_dict() for call in calls]})
        results = await asyncio.gather(
            *(asyncio.to_thread(lookup, **json.loads(call.function.arguments)) for call in calls)
        )
        messages += [
            {"role": "tool", "tool_call_id": call.id, "content": result}
            for call, result in zip(calls, results, strict=True)
        ]
    raise RuntimeError("step limit reached")


amain(run)
