// The outcome of an action, as the server reports it.

import { watchResource } from "./api.js";
import { createBadge, createCopyButton, createElement, setChildren } from "./dom.js";
import { buildRunLink } from "./route.js";
import { renderExactText, renderText } from "./text.js";

const CONTINUED_STATES = ["live", "queued", "started", "done"];
const STALLED_STATES = ["needs_resume", "needs_agent", "loading"];

export function hasContinued(outcome) {
  return CONTINUED_STATES.includes(outcome.state);
}

export function renderCommand(command) {
  return createElement(
    "div.command",
    createElement("code", renderExactText(command)),
    createCopyButton("Copy", () => command),
  );
}

/** Render the message and the command of an action that did not continue its run. */
export function renderRefusal({ message, command }) {
  const text = createElement("p.notice", { "data-tone": "wait", role: "alert" }, renderText(message));
  return createElement("div.stack", text, command && renderCommand(command));
}

/** Return whether `outcome` says what the run still needs, and the run has moved past that to `status`. */
function isOutdated(outcome, status) {
  if (outcome.pending_count) return status === "done";
  return STALLED_STATES.includes(outcome.state) && ["running", "queued", "done"].includes(status);
}

export function renderOutcomeCard(title, outcome, signal) {
  const message = createElement("span", renderText(outcome.message));
  const command = outcome.command && renderCommand(outcome.command);
  const statusLine = createElement("p");

  function showStatus({ status, reason }) {
    if (isOutdated(outcome, status)) {
      message.remove();
      if (command) command.remove();
    }
    const runLink = createElement("a", { href: buildRunLink(outcome.run) }, renderText(outcome.run));
    const reasonText = createElement("span.muted", renderText(reason));
    setChildren(statusLine, runLink, " is now ", createBadge(status), reason && [" · ", reasonText]);
  }

  const showError = (error) => setChildren(statusLine, renderText(error.message));
  watchResource("status", { id: outcome.run }, signal, showStatus, showError);
  return createElement(
    "article.card.outcome",
    { role: "status", tabindex: -1, "data-continued": String(hasContinued(outcome) && !outcome.pending_count) },
    createElement("p", title && [createElement("strong", renderText(title)), " "], message),
    command,
    statusLine,
  );
}
