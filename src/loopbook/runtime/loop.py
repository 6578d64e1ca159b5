"""The loop."""

from typing import assert_never

from .._internal.threads import call_user_function, run_concurrently
from ..core.budget import BudgetRefusal
from ..core.compaction import ApplyPolicy, build_policy_compaction
from ..core.events import Compacted, Ended, Nudged
from ..core.planner import (
    AuthorizeCalls,
    CallModel,
    CheckAnswer,
    ExecuteCalls,
    NotifyPending,
    PlannerInput,
    PrepareStep,
    plan_next_action,
)
from ..models.caller import ModelCaller
from ..tools.executor import ToolExecutor
from .callbacks import RunCallbacks
from .session import Session


async def run_loop(
    run: Session, model: ModelCaller, tools: ToolExecutor, callbacks: RunCallbacks, inputs: PlannerInput
) -> None:
    """Plan the next action, perform it, and append what happened, until the run ends or waits."""
    window = inputs.window
    while True:
        await run.start_step()  # applies decisions, steering and cancels from any process
        window.refresh()
        action = plan_next_action(run.state, inputs, run.check_deadline())
        if not await run.confirm_action(action):  # False if the inbox has unread events
            continue
        match action:
            case PrepareStep():  # the system prompt, tools and model of the next request
                await callbacks.prepare_step()
            case CallModel():
                async with run.open_cancel_scope(enforce_deadline=True):
                    await model.call_model(action)
            case AuthorizeCalls(calls):  # hooks and approval rules see a call before it runs
                async with run.open_cancel_scope(enforce_deadline=False):
                    for call in calls:
                        await tools.authorize(call.path)
            case ExecuteCalls(calls, is_read_only):  # the time limit never interrupts a write
                async with run.open_cancel_scope(enforce_deadline=is_read_only):
                    await run_concurrently([tools.execute(call.path) for call in calls])
            case NotifyPending(calls):
                await callbacks.notifier.notify_pending(calls)
            case CheckAnswer(text, ending):
                if feedback := await tools.check_answer(text):
                    await run.append(feedback)
                elif await run.end_run(ending.with_current_time()):
                    return
            case ApplyPolicy(policy):
                messages = await call_user_function(policy, list(window.messages), window.budget)
                await run.append(build_policy_compaction(window, messages))
            case Compacted() | Nudged():
                await run.append(action)
            case BudgetRefusal(budget, ending):
                budget.mark_exhausted()
                if await run.end_run(ending):
                    return
            case Ended():
                if await run.end_run(action):
                    return
            case _:
                assert_never(action)
