// The view of a run on the served page. It follows the run, and has the actions that need the server.

import { NOT_FOUND_STATUS, watchResource } from "./api.js";
import { createComposer } from "./composer.js";
import {
  formatForkTitle,
  showCancelDialog,
  showExportDialog,
  showForkDialog,
  showSteerDialog,
  showTaskDialog,
} from "./dialogs.js";
import { createButton, createCopyButton, createElement, createErrorMessage, setChildren } from "./dom.js";
import { renderOutcomeCard } from "./outcome.js";
import { buildLink } from "./route.js";
import { createRunView } from "./run.js";
import { RUN_LOADERS } from "./run_loaders.js";
import { renderStalledCard } from "./stalled.js";
import { createRunFollower } from "./updates.js";

const DELETED_REASON = "This run has been deleted from the journal. What follows is its last state.";

function renderForkButton(row) {
  if (row.kind !== "step" || row.entry.summary || row.entry.is_program) return null;
  return createButton("Fork", () => showForkDialog(row), { "aria-label": formatForkTitle(row) });
}

/** Return what follows the pending items: the latest outcome, the card for a resume, and the input of a chat. */
function createFooter(route, signal) {
  const outcomeSlot = createElement("div.stack");
  const stalledSlot = createElement("div.stack");
  const composer = createComposer(route.id, "Send a message", handleSent);
  const element = createElement("div.run-footer", outcomeSlot, stalledSlot, composer.element);
  let outcomeController = new AbortController();
  let stalledSignature;
  composer.element.hidden = true;

  function clearOutcome() {
    outcomeController.abort();
    outcomeController = new AbortController();
    setChildren(outcomeSlot);
  }

  function showOutcome(title, outcome) {
    clearOutcome();
    const card = renderOutcomeCard(title, outcome, AbortSignal.any([signal, outcomeController.signal]));
    outcomeSlot.append(card);
    setTimeout(() => card.focus()); // Deferred until the dialog has closed and released the focus.
  }

  function handleSent() {
    clearOutcome();
    dispatchEvent(new Event("messagesent"));
    element.nextElementSibling?.scrollIntoView({ block: "nearest" });
  }

  function update(resumption) {
    const wasHidden = composer.element.hidden;
    composer.element.hidden = !resumption?.can_send && !composer.hasText();
    if (wasHidden && route.chat) queueMicrotask(composer.focus); // The view is mounted after this update.
    const signature = JSON.stringify(resumption);
    if (signature === stalledSignature) return;
    stalledSignature = signature;
    setChildren(stalledSlot, resumption?.is_stalled && renderStalledCard(resumption, clearOutcome));
  }

  return { element, update, showOutcome };
}

export function mountLiveRunView(main, route, signal) {
  const { id } = route;
  const footer = createFooter(route, signal);
  const steerButton = createButton("Steer", () => showSteerDialog(id, footer.showOutcome));
  const cancelButton = createButton("Cancel", () => showCancelDialog(id, footer.showOutcome));
  const compareLink = createElement("a.button", "Compare with original");
  const shareButtons = [
    createButton("Add to tasks", () => showTaskDialog(id)),
    createCopyButton("Copy link", () => location.href),
    createButton("Export", () => showExportDialog(id)),
  ];
  const view = createRunView(main, route, signal, {
    ...RUN_LOADERS,
    actions: [steerButton, cancelButton, compareLink, shareButtons],
    outcomes: footer.element,
    renderRowActions: renderForkButton,
    onUpdate({ status, forked_from: sourceId, is_program: isProgram }) {
      cancelButton.hidden = ["done", "cancelled", "deleted"].includes(status);
      steerButton.hidden = cancelButton.hidden || isProgram;
      for (const button of shareButtons) button.hidden = status === "deleted";
      compareLink.hidden = !sourceId;
      compareLink.href = buildLink({ view: "compare", left: sourceId, right: id });
    },
  });
  const followRuns = createRunFollower(view.setLiveReply, signal);
  let latestData;

  function showRun(data) {
    latestData = data;
    footer.update(data.resumption);
    view.update(data);
    followRuns(data.timelines);
  }

  /** A run that is deleted while it is open stays on the page, with any typed text. */
  function showError(error) {
    if (!latestData) {
      setChildren(main, createElement("div.page", createErrorMessage(error)));
    } else if (error.status === NOT_FOUND_STATUS) {
      const timelines = latestData.timelines.map((run) => ({ ...run, status: "deleted", reason: DELETED_REASON }));
      showRun({ ...latestData, timelines, pending: [], resumption: null });
    }
  }

  // The input that started this run stays until the run has loaded, so that no keystroke becomes a shortcut.
  const isTypingInChat = route.chat && main.querySelector(".chat .composer:focus-within");
  if (!isTypingInChat) setChildren(main, createElement("div.page.loading", "Loading…"));
  watchResource("run", { id }, signal, showRun, showError);
  return view;
}
