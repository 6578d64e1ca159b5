// The input of a chat.

import { postJson } from "./api.js";
import { createElement, createErrorMessage, setChildren } from "./dom.js";
import { deleteDraft, loadDraft, saveDraft } from "./drafts.js";
import { hasContinued, renderRefusal } from "./outcome.js";

/**
 * Return a form that sends the typed text to the run `runId`, or that starts a run if `runId` is null. The input stays
 * editable while a message is being sent, and gets the message back unless the server has taken it.
 */
export function createComposer(runId, placeholder, onSent) {
  const input = createElement("textarea", { rows: 1, placeholder, "aria-label": "Chat", onkeydown: handleKeyDown });
  const button = createElement("button.primary", { "aria-label": "Send to the agent" }, "Send");
  const notice = createElement("div.card-notice");
  const form = createElement("form.composer", { onsubmit: sendMessage }, notice, input, button);
  let unconfirmedText = "";

  function handleKeyDown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  }

  function getDraftKey() {
    return runId === null ? "prompt" : `message ${runId}`;
  }

  function saveText() {
    saveDraft(getDraftKey(), unconfirmedText + input.value);
  }

  function restoreText() {
    input.value = loadDraft(getDraftKey()) ?? input.value;
  }

  async function sendMessage(event) {
    event.preventDefault();
    const text = input.value;
    if (button.disabled || !text.trim()) return;
    button.disabled = true;
    unconfirmedText = text;
    input.value = "";
    setChildren(notice);
    try {
      const action = runId === null ? { verb: "start", text } : { verb: "send", id: runId, text };
      const outcome = await postJson("act", action);
      if (hasContinued(outcome)) {
        unconfirmedText = "";
        deleteDraft(getDraftKey());
        runId ??= outcome.run;
        onSent(outcome);
      } else {
        setChildren(notice, renderRefusal(outcome));
      }
    } catch (error) {
      setChildren(notice, createErrorMessage(error));
    }
    if (unconfirmedText) input.value = [unconfirmedText, input.value].filter(Boolean).join("\n");
    unconfirmedText = "";
    saveText();
    button.disabled = false;
  }

  /** The input that started the run may have saved more text since this one was created. */
  function focus() {
    restoreText();
    input.focus({ preventScroll: true });
  }

  input.addEventListener("input", saveText);
  restoreText();
  return { element: form, focus, hasText: () => input.value !== "" };
}
