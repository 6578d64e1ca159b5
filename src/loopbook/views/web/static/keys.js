// Keyboard shortcuts. No shortcut makes a decision: that requires focusing its button and pressing Enter.

import { createButton, createElement, showDialog } from "./dom.js";

const activeBindings = new Map();

/** `bindings` maps a key to [description, handler]. They are removed when `signal` aborts. */
export function bindKeys(bindings, signal) {
  for (const [key, [description, handler]] of Object.entries(bindings)) {
    activeBindings.set(key, { description, handler });
    signal?.addEventListener("abort", () => activeBindings.delete(key));
  }
}

function moveFocus(offset) {
  const elements = [...document.querySelectorAll("[data-focusable]")];
  const focusedIndex = elements.findIndex((element) => element.contains(document.activeElement));
  elements[Math.max(0, focusedIndex + offset)]?.focus();
}

/** Bind j and k to move the focus through the elements that have the attribute `data-focusable`. */
export function bindFocusKeys(noun, signal) {
  bindKeys({ j: [`Next ${noun}`, () => moveFocus(1)], k: [`Previous ${noun}`, () => moveFocus(-1)] }, signal);
}

export function showKeyHelp() {
  const rows = [...activeBindings].map(([key, { description }]) => [
    createElement("dt", createElement("kbd", key)),
    createElement("dd", description),
  ]);
  const closeButton = createButton("Close", () => dialog.close());
  const dialog = showDialog("Keys", createElement("dl.keys", rows), createElement("footer", closeButton));
}

function handleKeyDown(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.target.matches("input, textarea, select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  if (activeBindings.has(event.key)) {
    event.preventDefault();
    activeBindings.get(event.key).handler();
  }
}

export function listenForKeys() {
  bindKeys({ "?": ["This list", showKeyHelp] });
  addEventListener("keydown", handleKeyDown);
}
