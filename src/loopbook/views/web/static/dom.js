// DOM construction. A string always becomes a text node: nothing here parses markup.

import { formatAge, formatDateTime } from "./format.js";

const COPIED_LABEL_MS = 1200;
const DOWNLOAD_URL_LIFETIME_MS = 60_000;

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) {
      element.addEventListener(name.slice(2), value);
    } else if (name === "style") {
      for (const [property, propertyValue] of Object.entries(value)) element.style.setProperty(property, propertyValue);
    } else if (value !== false && value != null) {
      element.setAttribute(name, value === true ? "" : value);
    }
  }
}

/** Create an element from a selector such as "a.button", an optional object of attributes, and children. */
export function createElement(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) setAttributes(element, children.shift());
  setChildren(element, children);
  return element;
}

/** Replace the children of `element`. Arrays are flattened, and falsy children other than 0 are skipped. */
export function setChildren(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) element.append(child);
  }
}

/** Replace the children of `element`. If one of its links had the focus, focus the new link with the same URL. */
export function setChildrenKeepingFocus(element, ...children) {
  const focusedUrl = element.contains(document.activeElement) && document.activeElement.href;
  setChildren(element, children);
  const link = [...element.querySelectorAll("a")].find(({ href }) => href === focusedUrl);
  link?.focus({ preventScroll: true });
}

export function createButton(label, onclick, attributes = {}) {
  return createElement("button", { type: "button", onclick, ...attributes }, label);
}

export function createBadge(status, label = status) {
  return createElement("span.badge", { "data-status": status }, label);
}

export function createRelativeTime(timestamp) {
  return createElement("time.muted.number", { title: formatDateTime(timestamp) }, formatAge(timestamp));
}

export function createEmptyState(title, ...description) {
  return createElement("div.empty", createElement("strong", title), createElement("p", description));
}

export function createErrorMessage(error) {
  return createElement("p.error-message", { role: "alert" }, error.message);
}

export function createCopyButton(label, getText) {
  const button = createButton(label, async () => {
    await navigator.clipboard.writeText(getText());
    setChildren(button, "Copied");
    setTimeout(() => setChildren(button, label), COPIED_LABEL_MS);
  });
  return button;
}

export function downloadFile(filename, bytes) {
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  createElement("a", { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_URL_LIFETIME_MS);
}

export function showDialog(title, ...content) {
  const dialog = createElement(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    createElement("h2", title),
    content,
  );
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Each column is [heading, renderCell(row), className]. */
export function createTable(columns, rows) {
  const headings = columns.map(([heading, , className]) => createElement("th", { class: className }, heading));
  const renderCells = (row) =>
    columns.map(([, renderCell, className]) => createElement("td", { class: className }, renderCell(row)));
  const bodyRows = rows.map((row) => createElement("tr", renderCells(row)));
  return createElement(
    "div.table-container",
    createElement("table", createElement("thead", createElement("tr", headings)), createElement("tbody", bodyRows)),
  );
}

/** Each metric is [name, value]. Falsy entries are skipped. */
export function createMetricList(metrics) {
  const items = metrics
    .filter(Boolean)
    .map(([name, value]) => createElement("div", createElement("dt", name), createElement("dd", value)));
  return createElement("dl.metrics", items);
}

/** Create the header row of a list: left-aligned `textHeadings`, then right-aligned `numberHeadings`. */
export function createListHeader(selector, textHeadings, numberHeadings) {
  return createElement(
    `${selector}.headings`,
    textHeadings.map((heading) => createElement("span", heading)),
    numberHeadings.map((heading) => createElement("span.number", heading)),
  );
}
