// The filter controls that several views share.

import { fetchJson } from "./api.js";
import { createElement } from "./dom.js";
import { buildLink } from "./route.js";

const DEBOUNCE_MS = 200;
const PERIOD_CHOICES = [
  ["1", "Today"],
  ["7", "7 days"],
  ["14", "14 days"],
  ["30", "30 days"],
  ["90", "90 days"],
  ["dates", "Dates…"],
];

/** Each choice is [value, text]. The text defaults to the value. */
export function createSelect(name, label, choices, selectedValue = "") {
  const options = choices.map(([value, text = value]) =>
    createElement("option", { value, selected: value === selectedValue }, text),
  );
  return createElement("select", { name, "aria-label": label }, options);
}

export function createMetadataInput(value) {
  const attributes = { name: "metadata", value, size: 14, placeholder: "key=value", "aria-label": "Metadata" };
  return createElement("input", { ...attributes, title: "Metadata, such as tenant=acme, plan=pro" });
}

export function createAgentSelect(selectedAgent, signal) {
  const choices = [["", "All agents"]];
  if (selectedAgent) choices.push([selectedAgent]);
  const select = createSelect("agent", "Agent", choices, selectedAgent);
  const renderOption = (name) => createElement("option", { value: name }, name);
  fetchJson("agents", {}, signal).then(
    (names) => select.append(...names.filter((name) => name !== selectedAgent).map(renderOption)),
    () => {}, // The view's own request reports the error.
  );
  return select;
}

export function createCheckbox(name, label, isChecked) {
  const input = createElement("input", { type: "checkbox", name, value: "1", checked: Boolean(isChecked) });
  return createElement("label.checkbox", input, label);
}

/** Return a select of periods, and two date inputs that are part of the form only while "Dates…" is selected. */
export function createPeriodControls({ days, from, to }, extraChoices = []) {
  const select = createSelect("days", "Period", [...extraChoices, ...PERIOD_CHOICES], days);
  const dateInputs = createElement(
    "fieldset.dates",
    createElement("input", { type: "date", name: "from", value: from, "aria-label": "From" }),
    createElement("span.muted", "to"),
    createElement("input", { type: "date", name: "to", value: to, "aria-label": "To" }),
  );

  function updateDateInputs() {
    dateInputs.hidden = select.value !== "dates";
    dateInputs.disabled = dateInputs.hidden;
  }

  select.addEventListener("input", updateDateInputs);
  updateDateInputs();
  return [select, dateInputs];
}

/**
 * Call `loadResults(filters, signal)` now, and again whenever `form` is edited. The URL of `view` follows the form.
 * `signal` aborts at the next call. Return a function that repeats the call, with `extraParameters` in the URL.
 */
export function bindFilterForm(form, view, viewSignal, loadResults, initialParameters = {}) {
  let controller;
  let debounceTimer;

  function reload(extraParameters = {}) {
    clearTimeout(debounceTimer);
    controller?.abort();
    controller = new AbortController();
    if (viewSignal.aborted) return;
    const values = { ...Object.fromEntries(new FormData(form)), ...extraParameters };
    history.replaceState(history.state, "", buildLink({ view, ...values }));
    const filters = { ...values, days: values.days === "dates" ? "" : values.days };
    loadResults(filters, AbortSignal.any([viewSignal, controller.signal]));
  }

  form.addEventListener("input", () => {
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(reload, DEBOUNCE_MS);
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  reload(initialParameters);
  return reload;
}
