// The libraries in vendor/, each loaded when it is first needed. scripts/update_web_libraries.py refreshes them.

import { setChildren } from "./dom.js";

const IMPORTERS = {
  markdown: () => import("./vendor/markdown-it.js"),
  highlighter: () => import("./vendor/highlight.js"),
  ansi: () => import("./vendor/anser.js"),
};
const imports = new Map();
const loadedLibraries = new Map();

export async function loadLibrary(name) {
  if (!imports.has(name)) imports.set(name, IMPORTERS[name]());
  const module = await imports.get(name);
  loadedLibraries.set(name, module.default);
}

/**
 * Fill `element` with `render(library)` and return it. Until the library has loaded, it shows `renderFallback()`.
 * The replacement dispatches a bubbling "rendered" event.
 */
export function fillWithLibrary(element, name, render, renderFallback) {
  if (loadedLibraries.has(name)) {
    setChildren(element, render(loadedLibraries.get(name)));
    return element;
  }
  setChildren(element, renderFallback());
  loadLibrary(name).then(() => {
    setChildren(element, render(loadedLibraries.get(name)));
    element.dispatchEvent(new Event("rendered", { bubbles: true }));
  });
  return element;
}
