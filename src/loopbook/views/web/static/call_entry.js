// The parts of a tool call's row in the transcript.

import { renderAttachments } from "./attachments.js";
import { createBadge, createElement } from "./dom.js";
import { formatCost, formatDuration, formatInteger } from "./format.js";
import { buildRunLink } from "./route.js";
import { getRowSeconds, isScriptRow } from "./rows.js";
import { renderText } from "./text.js";

const VERDICT_LABELS = {
  approve: "Approved",
  deny: "Denied",
  answer: "Answered",
  result: "Marked as done",
  retry: "Marked as not done",
  error: "Marked as failed",
};
const VERDICT_TONES = { deny: "bad", approve: "good" };
const PENDING_LABELS = {
  approval: "Needed approval",
  question: "Needed an answer",
  in_doubt: "In doubt",
  deferred: "Deferred",
};
const OMISSION_CAUSES = {
  result_chars: "the result is longer than result_chars",
  evict: "a compaction evicted it",
  summary: "a compaction summarized the conversation",
  policy: "the compaction policy removed it",
};

function renderDecision(decision, call) {
  const { about, detail, asked, verdict, by, at, text, arguments: editedArguments } = decision;
  const isDeferred = about === "deferred";
  const parts = [PENDING_LABELS[about]];
  if (about === "in_doubt") parts.push(": ", renderText(detail));
  if (verdict === "expire") {
    parts.push(isDeferred ? ` · Its timer elapsed after ${formatDuration(at - asked)}` : " · Expired");
  } else if (verdict) {
    parts.push(` · ${VERDICT_LABELS[verdict]} by `, renderText(by), ` after ${formatDuration(at - asked)}`);
  } else if (isDeferred) {
    parts.push(call.ended ? ` · Ended after ${formatDuration(call.ended - asked)}` : " · No result yet");
  }
  if (editedArguments) parts.push(", with the arguments ", createElement("code", renderText(editedArguments)));
  if (verdict === "approve" && text) parts.push(": ", renderText(text));
  return createElement("p.notice", { "data-tone": VERDICT_TONES[verdict] ?? "wait" }, parts);
}

/** An omission that begins with the step after the call concerns text that the model never saw. */
function describeOmission({ step, cause, start, end }, row) {
  const length = row.call.result_length;
  const part =
    end - start === length ? "this result" : `${formatInteger(end - start)} of ${formatInteger(length)} characters`;
  const period = step === row.entry.step + 1 ? "The model did not see" : `From step ${step} on, the model did not see`;
  return `${period} ${part}: ${OMISSION_CAUSES[cause]}.`;
}

function renderResult(row, renderField) {
  const { is_error: isError, omissions, result_length: length } = row.call;
  const partialOmission = omissions.find(({ start, end }) => end - start < length);
  const isFromFirstStep = partialOmission?.step === row.entry.step + 1;
  const omission = partialOmission && {
    ...partialOmission,
    label: isFromFirstStep ? "Not sent to the model" : `Not sent from step ${partialOmission.step} on`,
  };
  const isEvicted = omissions.some(({ start, end }) => end - start === length);
  const selector = [".result", isError && ".error", isEvicted && ".evicted"].filter(Boolean).join("");
  return [
    renderField(selector, "result", { length, omission }),
    omissions.map((item) => createElement("p.omission-note", describeOmission(item, row))),
  ];
}

function getChildLabel(row) {
  if (!row.child?.is_program) return "Sub-agent";
  return isScriptRow(row) ? "Script" : "Workflow";
}

/** Return the `header`, `metadata` and `body` of the row. `renderEntry` supplies the second argument. */
export function renderCall(row, { source, renderStoredText, renderDetails }) {
  const { position, effect, tries, child, decisions, media, is_error: isError, result } = row.call;
  const getField = (name) => (entry) => entry.calls.find((call) => call.position === position)[name];
  const renderField = (selector, name, options) => renderStoredText(selector, getField(name), options);
  const seconds = getRowSeconds(row);
  const endsWithAnswer = row.child && !row.child.is_program && !isError; // The sub-agent's last step shows the result.
  const showsResult = !endsWithAnswer || row.call.omissions.length > 0 || row.match;
  const showsArguments = row.call.arguments !== "{}" && (row.call.message_index == null || row.match);
  const argumentOptions = { codeLanguage: isScriptRow(row) && "python", showsEscapes: true };
  return {
    header: isError && createBadge("failed", "error"),
    metadata: [
      !child && effect,
      tries > 1 && `${tries} attempts`,
      row.cost && formatCost(row.cost),
      seconds != null && formatDuration(seconds),
      child && createElement("a", { href: buildRunLink(child) }, getChildLabel(row)),
    ],
    body: [
      showsArguments && renderField(".args", "arguments", argumentOptions),
      decisions.map((decision) => renderDecision(decision, row.call)),
      showsResult && renderResult(row, renderField),
      result === "" && !media.length && createElement("p.muted", "The result is empty."),
      renderAttachments(media, row.run.id, source),
      renderDetails("Traceback", renderField(".result", "traceback")),
    ],
  };
}
