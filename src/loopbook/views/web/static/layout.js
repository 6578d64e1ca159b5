// The top bar and the color theme, shared by the served page and an exported file.

import { createButton, createElement } from "./dom.js";
import { bindKeys, listenForKeys, showKeyHelp } from "./keys.js";

function restoreTheme() {
  try {
    if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
  } catch {
    // A file opened from disk may have no storage.
  }
}

function toggleTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  try {
    localStorage.theme = dataset.theme;
  } catch {
    // Without storage, the theme lasts until the page is closed.
  }
}

/** Add the top bar with `barContent` to the document. Return the `main` element, which the views fill. */
export function mountLayout(...barContent) {
  restoreTheme();
  const brand = createElement("span.brand", createElement("i"), createElement("span", "loopbook"));
  const themeButton = createButton(createElement("i.theme"), toggleTheme, {
    class: "icon",
    "aria-label": "Light or dark",
    title: "Light or dark",
  });
  const helpButton = createButton("?", showKeyHelp, { class: "icon wide-only", "aria-label": "Keys", title: "Keys" });
  const main = createElement("main");
  document.body.append(
    createElement("header.top", brand, barContent, createElement("span.tools", themeButton, helpButton)),
    main,
  );
  bindKeys({ d: ["Light or dark", toggleTheme] });
  listenForKeys();
  return main;
}
