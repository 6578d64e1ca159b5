from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Body, FastAPI, Header, responses, sse

from loopbook import Agent, AlreadyDecided, Limits, NotFound, UsageError, Worker

from .auth import ApprovalId, ChatId, Customer, ExistingChatId, Manager
from .tools import get_order, refund

agent = Agent(name="support", tools=[get_order, refund], limits=Limits(turn_tokens=100_000))


@asynccontextmanager
async def run_worker(app: FastAPI):
    async with Worker(agent):
        yield


app = FastAPI(lifespan=run_worker)


@app.exception_handler(AlreadyDecided)
@app.exception_handler(UsageError)
async def report_error(request, error: Exception):
    return responses.PlainTextResponse(str(error), {NotFound: 404, AlreadyDecided: 409}.get(type(error), 422))


@app.post("/chats/{chat}/messages", status_code=202)
async def post_message(run_id: ChatId, customer: Customer, text: Annotated[str, Body()], key: Annotated[str, Body()]):
    await agent.asubmit_message(run_id, text, idempotency_key=key, metadata=customer)


@app.get("/chats/{chat}/events", response_class=sse.EventSourceResponse)
async def stream_events(run_id: ExistingChatId, last_event_id: Annotated[int, Header()] = -1):
    async for item in agent.journal.asubscribe(run_id, after=last_event_id):
        if item.kind in ("started", "sent", "text_delta", "replied"):
            event_id = None if item.kind == "text_delta" else str(item.seq)
            yield sse.ServerSentEvent(event=item.kind, id=event_id, data=item.text)


@app.get("/approvals")
async def list_approvals(manager: Manager):
    return await agent.journal.apending(kind="approval", metadata=manager.scope)


@app.post("/approvals/{approval}", status_code=204)
async def approve_refund(pending_id: ApprovalId, manager: Manager, args: dict | None = None):
    await agent.journal.aapprove(pending_id, args=args, by=manager.name)


@app.delete("/approvals/{approval}", status_code=204)
async def deny_refund(pending_id: ApprovalId, manager: Manager):
    await agent.journal.adeny(pending_id, by=manager.name)


@app.delete("/tenant")
async def erase_tenant(manager: Manager):
    return await agent.journal.adelete(metadata=manager.scope)
