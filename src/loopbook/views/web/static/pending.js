// Pending items, and the forms that decide them.

import { fetchJson, postJson } from "./api.js";
import { createClickGuard } from "./click_guard.js";
import { createButton, createElement, createErrorMessage, setChildren } from "./dom.js";
import { bindDraft } from "./drafts.js";
import { formatAge, formatDateTime } from "./format.js";
import { renderOutcomeCard } from "./outcome.js";
import { buildRunLink } from "./route.js";
import { formatJson, renderExactText, renderPreview, renderText } from "./text.js";

// Each action is [verb, label, className].
const FORMS = {
  approval: {
    title: "Approval",
    inputLabel: "Reason, if you deny it (the model is told)",
    actions: [
      ["approve", "Approve", "primary"],
      ["deny", "Deny", "danger"],
    ],
  },
  question: {
    title: "Question",
    inputLabel: "Your answer",
    actions: [
      ["answer", "Answer", "primary"],
      ["deny", "Decline"],
    ],
  },
  in_doubt: {
    title: "Write in doubt",
    inputLabel: "Its result or error (the model is told)",
    advice: "This call was interrupted and may or may not have taken effect. Check before you decide.",
    actions: [
      ["happened", "It happened"],
      ["retry", "It did not: run it again"],
      ["failed", "It failed"],
    ],
  },
  deferred: {
    title: "Deferred result",
    inputLabel: "Its result or error (the model is told)",
    advice: "This call waits for its result from another system. You can supply it by hand.",
    actions: [
      ["happened", "Complete"],
      ["failed", "Fail"],
    ],
  },
};
const OUTCOME_LABELS = {
  approve: "Approved",
  deny: "Denied",
  answer: "Answered",
  happened: "Marked as done",
  failed: "Marked as failed",
  retry: "Marked as not done",
};
const VERDICT_LABELS = { ...OUTCOME_LABELS, result: OUTCOME_LABELS.happened, error: OUTCOME_LABELS.failed };
const MAX_CLOSED_CARDS = 20;

function renderArgument({ name, text, is_string: isString }) {
  const value = isString
    ? createElement("pre.exact", renderExactText(text))
    : createElement("pre.exact.json", renderExactText(formatJson(text)));
  return [createElement("dt", renderExactText(name)), createElement("dd", value)];
}

function renderLabeledValue(label, value) {
  return createElement("dl.arguments", createElement("dt", label), createElement("dd", value));
}

/** Append the `messages` that `card` does not show yet. Return whether there were any. */
function appendNewMessages(card, messages) {
  const list = card.querySelector(".messages");
  const newMessages = messages.slice(list.children.length);
  for (const text of newMessages) {
    list.append(renderLabeledValue("Unread message", createElement("pre.exact", renderExactText(text))));
  }
  return newMessages.length > 0;
}

function renderPendingHeader(pending) {
  const runLink = createElement("a", { href: buildRunLink(pending.root) }, renderText(pending.run_id));
  const age = createElement("time", { title: formatDateTime(pending.since) }, formatAge(pending.since));
  return createElement(
    "header",
    createElement("span.kind", FORMS[pending.kind].title),
    createElement("strong.mono", renderExactText(pending.tool)),
    createElement("span.origin", renderText(pending.agent), " · ", runLink, " · ", age),
  );
}

function renderDetail({ kind, detail }) {
  if (kind === "approval") return renderLabeledValue("Preview", renderPreview(detail));
  const text = createElement("pre.exact", renderExactText(detail));
  return renderLabeledValue(kind === "question" ? "Question" : "Reason", text);
}

function renderExpiry({ expires_at: expiresAt }) {
  if (expiresAt == null) return null;
  return renderLabeledValue(expiresAt > Date.now() / 1000 ? "Expires" : "Expired", formatDateTime(expiresAt));
}

/** The id of a deleted run can be reused, so the key includes the time. */
function buildDraftKey(field, { id, since }) {
  return `${field} ${since} ${id}`;
}

/** Return an editor that is collapsed unless it has a draft, and a function that gives its JSON text if edited. */
function createArgumentEditor(pending, onEdit) {
  const originalText = formatJson(pending.args);
  const getArguments = () => (input.value === originalText ? undefined : input.value);
  const input = createElement("textarea.mono", {
    rows: 6,
    "aria-label": "Edited arguments, as JSON",
    oninput: () => onEdit(getArguments() !== undefined),
  });
  input.value = originalText;
  const element = createElement("details.editor", createElement("summary", "Edit the arguments"));
  const deleteDraft = bindDraft(input, buildDraftKey("arguments", pending));
  element.addEventListener("toggle", () => element.append(input), { once: true });
  element.open = getArguments() !== undefined;
  onEdit(element.open);
  return { element, input, getArguments, deleteDraft };
}

function describeClosure({ verdict, by, at, text, status, reason }) {
  if (verdict === "expire") return "Expired without a decision.";
  if (verdict === "deleted") return "The run has been deleted.";
  if (verdict === "closed") return `No longer pending. The run is ${status}${reason && `: ${reason}`}.`;
  return `${VERDICT_LABELS[verdict]} by ${by}, ${formatDateTime(at)}${text ? `: ${text}` : "."}`;
}

/** A card has the state "open", "submitting", "decided" (on this page) or "closed" (elsewhere). */
function createPendingCard(pending, signal, readOnly, onLayoutShift) {
  const { inputLabel, advice, actions } = FORMS[pending.kind];
  const input = createElement("textarea", { rows: 1, placeholder: inputLabel, "aria-label": inputLabel });
  const deleteInputDraft = readOnly ? null : bindDraft(input, buildDraftKey("decision", pending));
  const notice = createElement("div.card-notice");
  const buttons = actions.map(([verb, label, className]) =>
    createButton(label, () => submitDecision(verb), { class: className }),
  );
  const showEdited = (isEdited) => setChildren(buttons[0], isEdited ? "Approve with edits" : "Approve");
  const editor = pending.kind === "approval" && !readOnly ? createArgumentEditor(pending, showEdited) : null;
  const form = createElement("fieldset", input, buttons);
  const element = createElement(
    "article.card.pending",
    { "data-kind": pending.kind, "data-focusable": true, tabindex: -1 },
    renderPendingHeader(pending),
    advice && createElement("p", advice),
    createElement("dl.arguments", pending.arguments.map(renderArgument)),
    pending.detail && renderDetail(pending),
    pending.kind === "deferred" && renderLabeledValue("Key", createElement("code", pending.key)),
    renderExpiry(pending),
    createElement("div.messages"),
    editor?.element,
    !readOnly && [form, notice],
  );
  const statusController = new AbortController();
  const card = { element, state: "open", hasTypedText, checkClosure, remove };

  function hasTypedText() {
    return card.state !== "decided" && (input.value !== "" || editor?.getArguments() !== undefined);
  }

  function remove() {
    statusController.abort();
    card.element.remove();
  }

  async function submitDecision(verb) {
    card.state = "submitting";
    form.disabled = true;
    setChildren(notice, createElement("p.muted", "Recording the decision…"));
    try {
      const action = { verb, id: pending.id, text: input.value, arguments: editor?.getArguments() };
      const outcome = await postJson("act", action);
      const title = `${OUTCOME_LABELS[verb]}${pending.kind === "question" ? "" : `: ${pending.tool}`}.`;
      card.state = "decided";
      deleteInputDraft();
      editor?.deleteDraft();
      card.element = renderOutcomeCard(title, outcome, AbortSignal.any([signal, statusController.signal]));
      element.replaceWith(card.element);
      card.element.focus();
      onLayoutShift();
    } catch (error) {
      card.state = "open";
      form.disabled = false;
      setChildren(notice, createErrorMessage(error));
      checkClosure();
    }
  }

  /** Ask the server whether the item is still pending. If it is not, say why, and keep what has been typed. */
  async function checkClosure() {
    const closure = await fetchJson("closure", { id: pending.id }, signal).catch((error) => ({ error }));
    if (card.state !== "open" || closure.verdict === "open") return;
    if (closure.error) {
      setChildren(notice, createErrorMessage(closure.error));
      return;
    }
    card.state = "closed";
    element.classList.replace("pending", "closed");
    for (const textArea of [input, editor?.input].filter(Boolean)) textArea.readOnly = true;
    setChildren(form, input.value && input);
    if (editor && editor.getArguments() === undefined) editor.element.remove();
    const message = createElement("strong.grow", { role: "status" }, renderText(describeClosure(closure)));
    setChildren(notice, createElement("div.toolbar", message, createButton("Dismiss", dismiss)));
    onLayoutShift();
  }

  function dismiss() {
    remove();
    onLayoutShift();
  }

  appendNewMessages(element, pending.messages);
  return card;
}

/** An update keeps the existing cards, so that typed text is not lost, and appends new ones. */
export function createPendingList(signal, readOnly = false) {
  const element = createElement("div.stack");
  const cards = new Map();
  const guardClicks = createClickGuard(element);

  /** Remove the oldest cards that are decided or closed and have no typed text, until `retainedCount` remain. */
  function pruneCards(retainedCount) {
    const finishedCards = [...cards.values()].filter(
      (card) => ["decided", "closed"].includes(card.state) && card.element.isConnected && !card.hasTypedText(),
    );
    for (const card of finishedCards.slice(0, Math.max(0, finishedCards.length - retainedCount))) {
      card.remove();
      guardClicks();
    }
  }

  function update(items) {
    const pendingIds = new Set(items.map((item) => item.id));
    for (const [id, card] of cards) {
      if (card.state === "open" && !pendingIds.has(id)) card.checkClosure();
    }
    for (const item of items) {
      const card = cards.get(item.id);
      if (!card) {
        cards.set(item.id, createPendingCard(item, signal, readOnly, guardClicks));
        element.append(cards.get(item.id).element);
      } else if (card.state === "open" && appendNewMessages(card.element, item.messages)) {
        guardClicks();
      }
    }
    pruneCards(MAX_CLOSED_CARDS);
  }

  addEventListener("messagesent", () => pruneCards(0), { signal });
  return { element, update };
}
