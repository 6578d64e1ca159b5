// The dialogs of a run's page.

import { fetchBytes, fetchJson, postJson } from "./api.js";
import { createButton, createElement, createErrorMessage, downloadFile, setChildren, showDialog } from "./dom.js";
import { bindDraft } from "./drafts.js";
import { createSelect } from "./filters.js";
import { formatCount } from "./format.js";
import { hasContinued, renderRefusal } from "./outcome.js";
import { navigate } from "./route.js";
import { formatJson, renderText } from "./text.js";

const CHECK_CHOICES = [
  ["", "The same answer and tools as this run"],
  ["contains", "The answer contains…"],
  ["not_contains", "The answer does not contain…"],
  ["equals", "The answer equals…"],
  ["rubric", "A judge confirms that…"],
  ["must_call", "It calls the tool…"],
  ["must_not_call", "It does not call the tool…"],
  ["status", "Its status is…"],
];

/** The dialog stays open if `onConfirm` rejects, or resolves to an element, and then shows that. */
function showConfirmation({ title, content, label, className = "primary", onConfirm }) {
  const notice = createElement("div.card-notice");

  async function handleConfirm() {
    confirmButton.disabled = true;
    const message = await onConfirm().catch(createErrorMessage);
    confirmButton.disabled = false;
    setChildren(notice, message);
    if (!message) dialog.close();
  }

  const confirmButton = createButton(label, handleConfirm, { class: className });
  const closeButton = createButton("Close", () => dialog.close());
  const dialog = showDialog(title, content, notice, createElement("footer", closeButton, confirmButton));
}

function renderField(label, input) {
  return createElement("label.field", createElement("span", label), input);
}

export function showExportDialog(id) {
  showConfirmation({
    title: "Export this run",
    content: createElement(
      "p",
      "One HTML file that opens without loopbook. ",
      "It contains every prompt, result, request and response of this run and its sub-agents.",
    ),
    label: "Download",
    onConfirm: async () => downloadFile(`${id}.html`, await fetchBytes("export", { id })),
  });
}

export function showSteerDialog(id, onOutcome) {
  const input = createElement("textarea", {
    "aria-label": "Message",
    placeholder: "The model sees this at its next step.",
  });
  const deleteDraft = bindDraft(input, `steer ${id}`);

  async function steerRun() {
    const outcome = await postJson("act", { verb: "steer", id, text: input.value });
    deleteDraft();
    onOutcome("Message recorded.", outcome);
  }

  showConfirmation({ title: "Steer this run", content: input, label: "Send", onConfirm: steerRun });
}

export function showCancelDialog(id, onOutcome) {
  showConfirmation({
    title: "Cancel this run?",
    content: createElement("p", "Its sub-agents stop too. It can be resumed later."),
    label: "Cancel the run",
    className: "danger",
    onConfirm: async () => onOutcome("", await postJson("act", { verb: "cancel", id })),
  });
}

export function formatForkTitle({ run, entry }) {
  return run.parent ? `Fork ${run.agent} at step ${entry.step}` : `Fork at step ${entry.step}`;
}

export async function showForkDialog({ run, entry }) {
  const title = formatForkTitle({ run, entry });
  const step = entry.step - 1;
  let inputs;
  try {
    inputs = await fetchJson("fork_inputs", { id: run.id, step });
  } catch (error) {
    const closeButton = createButton("Close", () => dialog.close());
    const dialog = showDialog(title, createErrorMessage(error), createElement("footer", closeButton));
    return;
  }
  const promptInput = createElement("textarea", inputs.prompt);
  const originalPrompt = promptInput.value; // An input normalizes line breaks.
  const messageInput = createElement("textarea", { placeholder: "None" }, inputs.message);
  const draftDeleters = [
    bindDraft(promptInput, `fork prompt ${step} ${run.id}`),
    bindDraft(messageInput, `fork message ${step} ${run.id}`),
  ];
  const modelInput = createElement("input", { placeholder: "Unchanged, or HOST:NAME", spellcheck: "false" });

  async function forkRun() {
    const action = {
      verb: "fork",
      id: run.id,
      step,
      prompt: promptInput.value === originalPrompt ? null : promptInput.value,
      text: messageInput.value,
      model: modelInput.value,
    };
    const outcome = await postJson("act", action);
    if (!hasContinued(outcome)) return renderRefusal(outcome);
    for (const deleteDraft of draftDeleters) deleteDraft();
    navigate({ view: "compare", left: run.id, right: outcome.run });
  }

  showConfirmation({
    title,
    content: [
      createElement("p.muted", "A copy of the run generates this step again. Each of its writes needs approval."),
      Boolean(run.parent) &&
        createElement("p.muted", "The copy is a top-level run. Its answer does not reach the caller."),
      inputs.prompt !== null && renderField("Prompt", promptInput),
      renderField("Message before this step", messageInput),
      inputs.attachment_count > 0 &&
        createElement(
          "p.notice",
          { "data-tone": "wait" },
          `The fork sends this message without its ${formatCount(inputs.attachment_count, "attachment")}.`,
        ),
      renderField("Model", modelInput),
    ],
    label: "Fork",
    onConfirm: forkRun,
  });
}

export function showTaskDialog(id) {
  const pathInput = createElement("input", { value: localStorage.taskFile ?? "tasks.yaml", spellcheck: "false" });
  const idInput = createElement("input", { placeholder: "Derived from the prompt", spellcheck: "false" });
  const checkSelect = createSelect("check", "Check", CHECK_CHOICES);
  const valueInput = createElement("textarea", { "aria-label": "Value of the check", hidden: true });
  const deleteDraft = bindDraft(valueInput, `check ${id}`);
  checkSelect.onchange = () => (valueInput.hidden = !checkSelect.value);

  async function addTask() {
    if (checkSelect.value && !valueInput.value.trim()) throw new Error("The check needs a value.");
    const columns = [];
    if (idInput.value.trim()) columns.push(["id", idInput.value]);
    if (checkSelect.value) columns.push([checkSelect.value, valueInput.value]);
    const { path, task } = await postJson("task", { id, path: pathInput.value, columns });
    localStorage.taskFile = pathInput.value;
    deleteDraft();
    return createElement(
      "div.stack",
      createElement("p.notice", { "data-tone": "good", role: "status" }, "Added to ", renderText(path)),
      createElement("pre.task-preview", renderText(formatJson(task))),
    );
  }

  showConfirmation({
    title: "Add to a task file",
    content: [
      renderField("Task file", pathInput),
      renderField("Task id", idInput),
      renderField("Check", checkSelect),
      valueInput,
    ],
    label: "Add",
    onConfirm: addTask,
  });
}
