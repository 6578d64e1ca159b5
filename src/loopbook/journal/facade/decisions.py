"""The methods of `Journal` that post to a run's inbox."""

from collections.abc import Mapping
from typing import Any

from ...core.events import Cancelled, Decided, Emitted, Status, Steered, Verdict
from ...core.messages import Media, escape_surrogates
from ...core.prompts import check_message_length
from ...errors import UsageError, check_argument_type
from ...tools.json_text import encode_input
from ...tools.results import serialize_result
from .. import inbox, repository
from ..arguments import check_not_blank, resolve_author
from ..backends.base import Database, Sql
from ..edited_arguments import encode_arguments
from ..store import Store
from .async_methods import build_async_method

_NO_RESULT = object()


class DecisionMethods:
    db: Database
    store: Store

    def approve(
        self, id: str, reason: str = "", *, args: Mapping[str, Any] | None = None, by: str | None = None
    ) -> None:
        """Approve a pending call. It runs when its run is resumed.

        Args:
            id: The id of the pending item.
            reason: A note to store with the decision.
            args: Replaces all of the call's arguments. The journal keeps both versions, and the model is told.
            by: Who decides. The default is the operating system's user name.

        Raises:
            NotFound: Nothing with that id is pending.
            AlreadyDecided: The item has been decided, or has expired.
            UsageError: The item is not an approval, or `args` do not fit the tool's schema.
        """
        self._decide(id, "approve", reason, by, None if args is None else encode_arguments(args))

    def deny(self, id: str, reason: str = "", *, by: str | None = None) -> None:
        """Deny a pending call, or decline to answer a question.

        Args:
            id: The id of the pending item.
            reason: The reason, which the model is told.
            by: Who decides. The default is the operating system's user name.

        Raises:
            NotFound: Nothing with that id is pending.
            AlreadyDecided: The item has been decided, or has expired.
            UsageError: The item is a write in doubt.
        """
        self._decide(id, "deny", reason, by)

    def answer(self, id: str, text: str, *, by: str | None = None) -> None:
        """Answer a pending question.

        Args:
            id: The id of the pending item.
            text: The answer. For an MCP server's form it is a JSON object, or the value of the only field.
            by: Who answers. The default is the operating system's user name.

        Raises:
            NotFound: Nothing with that id is pending.
            AlreadyDecided: The item has been decided.
            UsageError: `text` is blank or does not fit the form, or the item is not a question.
        """
        check_not_blank(text, "An answer")
        self._decide(id, "answer", text, by)

    def resolve(
        self,
        id: str,
        result: object = _NO_RESULT,
        *,
        error: str | None = None,
        retry: bool = False,
        by: str | None = None,
    ) -> None:
        """Record the outcome of a write in doubt. Pass one of `result`, `error` and `retry=True`.

        Args:
            id: The id of the pending item.
            result: The result of the write, if it happened. It may be any value that a tool can return.
            error: The message for the model, if the write failed and is not to run again.
            retry: True if the write did not happen, and may run again.
            by: Who decides. The default is the operating system's user name.

        Raises:
            NotFound: Nothing with that id is pending.
            AlreadyDecided: The item has been decided.
            UsageError: Not exactly one of `result`, `error` and `retry` is given, or the item has another kind.
        """
        if [result is not _NO_RESULT, error is not None, bool(retry)].count(True) != 1:
            raise UsageError(
                "`resolve` needs either the result (it happened), error= (it failed) or retry=True (run it again)."
            )
        if retry:
            self._decide(id, "retry", "", by)
            return
        text, media = _serialize_outcome(result, error)
        self._decide(id, "result" if error is None else "error", text, by, media=media)

    def complete(
        self, key: str, result: object = _NO_RESULT, *, error: str | None = None, by: str | None = None
    ) -> str:
        """Give a deferred call its result. Pass either `result` or `error`.

        It may be called before the tool has raised `Deferred`. Repeating it with the same outcome does nothing.
        A worker then continues a submitted run, and `resume` continues any other.

        Args:
            key: The `context.key` of the call.
            result: The result, which may be any value that a tool can return.
            error: The message for the model, if the work failed.
            by: Who completes it. The default is the operating system's user name.

        Returns:
            The id of the top-level run.

        Raises:
            NotFound: No call with that key has started.
            AlreadyDecided: The call has a different result, has timed out, or was cancelled.
            UsageError: Both or neither of `result` and `error` are given.
        """
        from ..completion import post_completion

        check_argument_type(key, str, "key", "the `context.key` of a call")
        if (result is _NO_RESULT) == (error is None):
            raise UsageError("`complete` needs either `result` or `error`.")
        text, media = _serialize_outcome(result, error)
        author = resolve_author(by)
        root = self.db.write(lambda sql: post_completion(sql, self.db, key, text, media, error is not None, author))
        self.store.notify_submission(root.key)
        return root.id

    def steer(self, run_id: str, text: str, *, by: str | None = None) -> None:
        """Send a message to an unfinished run. The model sees it at its next step.

        Args:
            run_id: The run's id.
            text: The message.
            by: Who sends it. The default is the operating system's user name.

        Raises:
            NotFound: No run has that id.
            UsageError: `text` is blank or too long, or the run is done or cancelled.
        """
        check_not_blank(text, "A steering message")
        check_message_length(text)
        message = Steered(escape_surrogates(text), resolve_author(by))
        self.db.write(lambda sql: inbox.post_steering_message(sql, self.db, escape_surrogates(run_id), message))

    def emit(self, run_id: str, name: str, payload: object = None, *, by: str | None = None) -> None:
        """Send a workflow the event that `wait_for_event(name)` returns. It may arrive before the workflow waits.

        Args:
            run_id: The id of the workflow's run.
            name: The name of the event. A run receives each name once.
            payload: A value that is convertible to JSON.
            by: Who sends it. The default is the operating system's user name.

        Raises:
            NotFound: No run has that id.
            UsageError: The run is not a workflow's or is finished, or `payload` is too large or has no JSON form.
            AlreadyDecided: The run already has that event, with a different payload.
        """
        from pydantic_core import PydanticSerializationError, to_json

        check_not_blank(name, "The name of an event")
        try:
            event = Emitted(escape_surrogates(name), encode_input(payload, "payload", to_json), resolve_author(by))
        except PydanticSerializationError as error:
            raise UsageError(f"payload must be convertible to JSON: {error}") from None
        self.db.write(lambda sql: inbox.post_workflow_event(sql, self.db, escape_surrogates(run_id), event))

    def cancel(self, run_id: str, *, by: str | None = None) -> Status:
        """Stop a run and its sub-agents. Cancelling a finished run does nothing.

        Args:
            run_id: The run's id.
            by: Who cancels. The default is the operating system's user name.

        Returns:
            The status that the run had. If it is "done" or "cancelled", the run is unchanged.

        Raises:
            NotFound: No run has that id.
        """
        cancellation = Cancelled(resolve_author(by))

        def post(sql: Sql) -> Status:
            record = repository.require_run(sql, self.db, escape_surrogates(run_id), lock=True)
            previous_status = record.status
            inbox.post_cancellation(sql, self.db, record.id, cancellation)
            return previous_status

        return self.db.write(post)

    aapprove = build_async_method(approve)
    adeny = build_async_method(deny)
    aanswer = build_async_method(answer)
    aresolve = build_async_method(resolve)
    acomplete = build_async_method(complete)
    aemit = build_async_method(emit)
    asteer = build_async_method(steer)
    acancel = build_async_method(cancel)

    def _decide(
        self,
        pending_id: str,
        verdict: Verdict,
        text: str,
        by: str | None,
        arguments: str | None = None,
        media: tuple[Media, ...] = (),
    ) -> None:
        decision = Decided(
            escape_surrogates(pending_id), verdict, resolve_author(by), escape_surrogates(text), arguments, media
        )
        root_key = self.db.write(lambda sql: inbox.post_decision(sql, self.db, decision))
        self.store.notify_submission(root_key)


def _serialize_outcome(result: object, error: str | None) -> tuple[str, tuple[Media, ...]]:
    if error is None:
        return serialize_result(result)
    check_not_blank(error, "An error")
    return escape_surrogates(error), ()
