// The card of a run that needs no decision, and that nothing will continue unless it is resumed.

import { postJson } from "./api.js";
import {
  createBadge,
  createButton,
  createElement,
  createErrorMessage,
  createRelativeTime,
  setChildren,
} from "./dom.js";
import { formatCost, formatDuration, formatInteger } from "./format.js";
import { hasContinued, renderCommand, renderRefusal } from "./outcome.js";
import { buildRunLink } from "./route.js";
import { renderText } from "./text.js";

const LIMIT_FORMATTERS = {
  steps: (limit) => `${formatInteger(limit)} steps`,
  tokens: (limit) => `${formatInteger(limit)} tokens`,
  cost: formatCost,
  seconds: formatDuration,
};

function getResumeLabel(limits) {
  const [name, limit] = Object.entries(limits)[0] ?? [];
  return name ? `Resume with a limit of ${LIMIT_FORMATTERS[name](limit)}` : "Resume";
}

function renderHeader({ id, agent, status, reason, since }) {
  const runLink = createElement("a", { href: buildRunLink(id) }, renderText(id));
  return createElement(
    "header",
    createBadge(status),
    createElement("strong", renderText(reason)),
    agent && createElement("span.origin", renderText(agent), " · ", runLink, " · ", createRelativeTime(since)),
  );
}

/** `onOutcome(outcome)` is called when the run has been resumed or cancelled. Only the inbox has `run.agent`. */
export function renderStalledCard(run, onOutcome) {
  const notice = createElement("div.card-notice");

  async function submitAction(verb) {
    buttons.disabled = true;
    setChildren(notice);
    try {
      const outcome = await postJson("act", { verb, id: run.id });
      if (verb === "cancel" || hasContinued(outcome)) {
        onOutcome(outcome);
      } else {
        setChildren(notice, renderRefusal(outcome));
      }
    } catch (error) {
      setChildren(notice, createErrorMessage(error));
    }
    buttons.disabled = false;
  }

  const buttons = createElement(
    "fieldset",
    run.can_resume && createButton(getResumeLabel(run.limits), () => submitAction("resume"), { class: "primary" }),
    run.agent && createButton("Cancel the run", () => submitAction("cancel")),
  );
  return createElement(
    "article.card.stalled",
    { "data-focusable": true, tabindex: -1 },
    renderHeader(run),
    run.prompt && createElement("p.prompt.muted", renderText(run.prompt)),
    !run.can_resume && [createElement("p", "Resume it from its program, or with:"), renderCommand(run.command)],
    buttons,
    notice,
  );
}
