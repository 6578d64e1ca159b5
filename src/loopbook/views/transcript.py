"""A timeline as terminal lines.

Stored text is either collapsed to one line or quoted behind a bar, so that it cannot imitate a line of the timeline.
"""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from click import style

from ..console.text import (
    escape_control_characters,
    format_cost,
    format_count,
    format_duration,
    format_name,
    format_percent,
    format_single_line,
    format_timestamp,
)
from ..core.messages import Usage
from ..journal.listing import RunSummary
from .entries import Attachment, Call, Compaction, Decision, Entry, Mark, Message, Request, Step
from .styles import PENDING_LABELS, style_dim, style_status
from .timeline import Timeline

MAX_TEXT_LINES = 12
MAX_RESULT_LINES = 4
MAX_REASONING_LINES = 2
MIN_TEXT_WIDTH = 40
CALL_INDENT = 4
MAX_NESTED_READS = 10
MAX_VALUE_WIDTH = 2_000
DATE_TIME_PATTERN = "%Y-%m-%d %H:%M:%S"
VERDICT_LABELS = {
    "approve": "approved",
    "deny": "denied",
    "answer": "answered",
    "result": "resolved",
    "retry": "retried",
    "error": "marked as failed",
    "expire": "expired",
}
SOURCE_LABELS = {
    "prompt": "prompt",
    "sent": "user",
    "steered": "steered by",
    "nudged": "loopbook",
    "history": "earlier",
}

# Lines that are printed together, with a key that is stable while the run continues, so that each is printed once.
type Block = tuple[Hashable, list[str]]


def format_header(timeline: Timeline) -> list[str]:
    run_id = style(escape_control_characters(timeline.id), bold=True)
    lines = [f"{run_id}  {format_name(timeline.agent)}  {format_timestamp(timeline.started, DATE_TIME_PATTERN)}"]
    if timeline.parent:
        lines.append(style_dim(f"a sub-agent of {escape_control_characters(timeline.parent)}"))
    return lines


def format_footer(timeline: Timeline) -> list[str]:
    program = next((entry for entry in timeline.entries if isinstance(entry, Step) and entry.is_program), None)
    totals = [
        format_count(len(program.calls), "call") if program else format_count(timeline.steps, "step"),
        format_duration(timeline.seconds),
        _format_tokens(timeline.usage, timeline.cache_hit_rate),
        _format_labeled_cost(timeline.cost),
    ]
    return ["", _append_reason(style_status(timeline.status), timeline.reason), style_dim(" · ".join(totals))]


@dataclass(frozen=True)
class TranscriptFormatter:
    timeline: Timeline
    children: Mapping[str, RunSummary]
    programs: Mapping[str, TranscriptFormatter]  # for the children that are scripts or workflows, by run id
    terminal_width: int
    is_full: bool = False  # truncate nothing
    is_following: bool = False  # omit what is in flight, because it is printed when it finishes

    def format_entry(self, entry: Entry) -> Iterator[Block]:
        for key, lines in self._format_blocks(entry):
            yield (type(entry), entry.at, key), lines

    @cached_property
    def _forwarding_calls(self) -> dict[int, list[tuple[Step, Call]]]:
        """The calls that forward a message after a handoff, by the `id` of the message's entry."""
        entries = self.timeline.entries
        calls_by_entry_id: dict[int, list[tuple[Step, Call]]] = {}
        for step in (entry for entry in entries if isinstance(entry, Step)):
            for call in step.calls:
                if call.message_index is not None:
                    calls_by_entry_id.setdefault(id(entries[call.message_index]), []).append((step, call))
        return calls_by_entry_id

    def _format_blocks(self, entry: Entry) -> Iterator[Block]:
        match entry:
            case Step():
                yield from self._format_step(entry)
            case Message():
                title = style(f"{SOURCE_LABELS[entry.source]} {format_name(entry.by)}".strip(), bold=True)
                body = self._quote_text(entry.text, MAX_TEXT_LINES) + _format_attachments(entry.media)
                yield entry.text, _format_title(title, entry) + body
                for step, call in self._forwarding_calls.get(id(entry), ()):
                    for key, lines in self._format_call(step, call):
                        yield (call.position, key), lines
            case Compaction():
                sizes = f"{entry.tokens_before:,} → {entry.tokens_after:,} tokens"
                yield "compaction", _format_title(style(f"compacted ({entry.method}): {sizes}", fg="magenta"), entry)
            case Mark():
                is_in_footer = entry is self.timeline.entries[-1] and entry.what == self.timeline.status
                if not is_in_footer:
                    yield entry.what, _format_title(_append_reason(style_status(entry.what), entry.text), entry)

    def _format_step(self, step: Step) -> Iterator[Block]:
        title = "summary" if step.summary else "calls" if step.is_program else f"step {step.step}"
        yield "title", _format_title(style(title, bold=True), step)
        for request in step.requests:
            may_be_in_flight = request.ended is None and request is step.requests[-1]
            if not (self.is_following and may_be_in_flight):
                yield request.number, self._format_request(step, request)
        if step.stop:
            yield "reply", self._format_reply(step)
        for call in step.calls:
            if call.message_index is None:
                for key, lines in self._format_call(step, call):
                    yield (call.position, key), lines

    def _format_request(self, step: Step, request: Request) -> list[str]:
        parts = [f"  request {request.number}", format_name(request.model)]
        if request.ended is None:
            parts.append("in flight" if request.is_in_flight else "cut off")
            return [style_dim(" · ".join(parts))]
        parts.append(format_duration(request.ended - request.started))
        if not request.error:
            parts += [_format_tokens(step.usage, step.cache_hit_rate), _format_labeled_cost(step.cost)]
            return [style_dim(" · ".join(parts))]
        parts.append("failed" if request.retry_in is None else f"failed, retry in {format_duration(request.retry_in)}")
        return [style(" · ".join(parts), fg="red"), *self._quote_text(request.error, MAX_RESULT_LINES)]

    def _format_reply(self, step: Step) -> list[str]:
        is_answer = step.text == self.timeline.answer
        lines = self._quote_text(step.reasoning, MAX_REASONING_LINES, bar="┆")
        lines += [
            f"  → {style('web search', fg='cyan')} {format_single_line(query, MAX_VALUE_WIDTH)}"
            for query in step.searches
        ]
        lines += self._quote_text(step.text, None if is_answer else MAX_TEXT_LINES)
        titles_by_url = {citation.url: citation.title for citation in step.citations}
        for url, title in titles_by_url.items():
            lines.append(style_dim(f"  source: {format_single_line(f'{url} {title}', MAX_VALUE_WIDTH)}"))
        if step.stop != "done":
            lines.append(style(_append_reason(f"  {step.stop}", step.detail), fg="yellow"))
        return lines

    def _format_call(self, step: Step, call: Call) -> Iterator[Block]:
        identifier = format_single_line(call.name, MAX_VALUE_WIDTH) if call.name else f"{step.step}.{call.position}"
        label = f"{identifier} {style(format_name(call.tool), fg='cyan')}"
        yield "call", self._format_arguments(label, call)
        for decision in call.decisions:
            yield decision.id, self._format_pending_item(label, decision)
            if decision.verdict:
                yield (decision.id, "decided"), self._format_verdict(label, decision)
        if program := self.programs.get(call.child or ""):
            for key, lines in program._format_nested_calls():
                yield ("nested", key), [" " * CALL_INDENT + line for line in lines]
        elif child := self.children.get(call.child or ""):
            yield child.status, [_format_subagent(child)]
        awaits_decision = bool(call.decisions) and not call.decisions[-1].verdict
        if call.result is not None:
            yield "result", self._format_result(label, call, call.result)
        elif not (self.is_following or call.child or awaits_decision):
            yield "open", [f"  … {label} {self._describe_open_call(call)}"]

    def _format_nested_calls(self) -> Iterator[Block]:
        """Format this program's calls for its parent's transcript. Only uneventful reads are ever omitted."""
        run_id = escape_control_characters(self.timeline.id)
        read_count = 0
        for step in self.timeline.entries:
            if not isinstance(step, Step):
                continue
            for call in step.calls:
                is_uneventful = call.effect == "read" and not (call.is_error or call.decisions or call.child)
                read_count += is_uneventful
                is_omitted = is_uneventful and read_count > MAX_NESTED_READS and not self.is_full
                if is_omitted or (self.is_following and not (call.started or call.decisions or call.is_error)):
                    continue
                for key, lines in self._format_call(step, call):
                    yield (call.position, key), lines
        is_active = self.is_following and self.timeline.status == "running"
        if read_count > MAX_NESTED_READS and not (self.is_full or is_active):
            omitted = format_count(read_count - MAX_NESTED_READS, "more read")
            yield omitted, [style_dim(f"  … {omitted}: loopbook show {run_id}")]

    def _format_arguments(self, label: str, call: Call) -> list[str]:
        if self.is_full:
            return [f"  → {label}", *self._quote_text(call.arguments, None, CALL_INDENT)]
        width = max(MIN_TEXT_WIDTH, self.terminal_width - len(call.tool) - len(call.name or "") - 12)
        return [f"  → {label} {format_single_line(call.arguments, width)}"]

    def _format_pending_item(self, label: str, decision: Decision) -> list[str]:
        description = style(f"{PENDING_LABELS[decision.about]}: {escape_control_characters(decision.id)}", fg="yellow")
        return [f"  ? {label} {description}", *self._quote_text(decision.detail, MAX_RESULT_LINES, CALL_INDENT)]

    def _format_verdict(self, label: str, decision: Decision) -> list[str]:
        assert decision.verdict is not None and decision.at is not None
        verdict = f"{VERDICT_LABELS[decision.verdict]} by {format_name(decision.by)}"
        delay = style_dim(f"after {format_duration(decision.at - decision.asked)}")
        lines = [f"  ! {label} {verdict} at {format_timestamp(decision.at, DATE_TIME_PATTERN)}  {delay}"]
        if decision.arguments is not None:
            lines += self._quote_text(f"with the arguments {decision.arguments}", None, CALL_INDENT)
        if decision.verdict == "approve":  # the text of any other verdict is part of the call's result
            lines += self._quote_text(decision.text, MAX_RESULT_LINES, CALL_INDENT)
        return lines

    def _describe_open_call(self, call: Call) -> str:
        # An attempt that started before a pending item was created has already ended.
        if not call.started or any(decision.asked >= call.started for decision in call.decisions):
            return "not started"
        return "running" if self.timeline.status == "running" else "cut off"

    def _format_result(self, label: str, call: Call, result: str) -> list[str]:
        details = []
        if call.started and call.ended:
            details.append(format_duration(call.ended - call.started))
        if call.tries > 1:
            details.append(f"{call.tries} tries")
        details.append(format_count(len(result), "character"))
        error_label = style("error ", fg="red") if call.is_error else ""
        lines = [f"  ← {label} {error_label}{style_dim(' · '.join(details))}"]
        lines += self._quote_text(result, MAX_RESULT_LINES, CALL_INDENT)
        lines += _format_attachments(call.media)
        if self.is_full:
            lines += self._quote_text(call.traceback, None, CALL_INDENT, bar="┆")
        return lines

    def _quote_text(self, text: str, max_lines: int | None, indent: int = 2, bar: str = "│") -> list[str]:
        """Return `text` behind `bar`, wrapped and truncated to `max_lines` unless that is None or `is_full` is set."""
        if not text.strip():
            return []
        margin = " " * indent
        prefix = f"{margin}{style_dim(bar)} "
        if self.is_full or max_lines is None:
            return [prefix + line for line in escape_control_characters(text.rstrip("\n")).split("\n")]
        width = max(MIN_TEXT_WIDTH, self.terminal_width - indent - 2)
        scan_limit = max_lines * (width + 2) + 1  # more than `max_lines` can hold, even with CRLF line endings
        lines = _wrap_text(escape_control_characters(text[:scan_limit]).rstrip("\n"), width)
        quoted_lines = [prefix + line for line in lines[:max_lines]]
        if len(lines) > max_lines or len(text) > scan_limit:
            quoted_lines.append(margin + style_dim("…"))
        return quoted_lines


def _wrap_text(text: str, width: int) -> list[str]:
    """Break lines at exactly `width` characters. Empty lines are kept."""
    lines = text.expandtabs(4).split("\n")
    return [line[start : start + width] for line in lines for start in range(0, max(1, len(line)), width)]


def _format_title(title: str, entry: Entry) -> list[str]:
    timestamp = format_timestamp(entry.at, "%H:%M:%S")
    if entry.inherited:
        timestamp += " (copied)"
    return ["", f"{title}  {style_dim(timestamp)}"]


def _format_subagent(child: RunSummary) -> str:
    totals = [
        format_count(child.steps, "step"),
        f"{child.usage.total_tokens:,} tokens",
        _format_labeled_cost(child.cost),
    ]
    run_id = escape_control_characters(child.id)
    return f"  ↳ sub-agent {run_id}  {style_status(child.status)}  {style_dim(' · '.join(totals))}"


def _format_tokens(usage: Usage, cache_hit_rate: float | None) -> str:
    cached = "" if cache_hit_rate is None else f" ({format_percent(cache_hit_rate)} cached)"
    return f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out"


def _format_labeled_cost(cost: float | None) -> str:
    return "cost unknown" if cost is None else format_cost(cost)


def _format_attachments(media: list[Attachment]) -> list[str]:
    return [
        style_dim(f"    + {format_name(item.name or 'attachment')} ({item.type}, {item.size:,} bytes)")
        for item in media
    ]


def _append_reason(label: str, reason: str) -> str:
    return f"{label}: {format_single_line(reason, MAX_VALUE_WIDTH)}" if reason else label
