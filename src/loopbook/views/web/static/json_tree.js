// JSON as a foldable tree. A node is built when it is opened, so that a document of several megabytes opens at once.

import { renderCode } from "./code.js";
import { createButton, createElement, setChildren } from "./dom.js";
import { formatCount, formatInteger } from "./format.js";
import { splitFields, splitMembers } from "./json.js";
import { renderPagedText } from "./paging.js";
import { hasControlSequences, renderTerminalText } from "./terminal.js";
import { renderText } from "./text.js";

const MAX_INLINE_CHARS = 100;
const SUMMARY_CHARS = 120;
const MAX_OPEN_DEPTH = 30;
const PAGE_ROWS = 200;
const STRING_PAGE_CHARS = 4_000;
const LANGUAGE_BY_KEY = new Map([
  ["sql", "sql"],
  ["command", "bash"],
]);

function isContainer(source) {
  return source[0] === "{" || source[0] === "[";
}

/** The key of an array's item is null. */
function listMembers(source) {
  return source[0] === "{" ? splitFields(source) : splitMembers(source).map((item) => [null, item]);
}

function isInline(source) {
  return source.length <= MAX_INLINE_CHARS && !source.includes("\\n");
}

function renderKey(key) {
  return key !== null && [createElement("span.json-key", renderText(key)), ": "];
}

function renderString(text, key, options) {
  const language = key === "code" ? options.codeLanguage : LANGUAGE_BY_KEY.get(key);
  const renderPlainPage = options.showsEscapes ? renderText : renderTerminalText;
  const renderPage = language && !hasControlSequences(text) ? (page) => renderCode(page, language) : renderPlainPage;
  const pages = renderPagedText(text, { renderPage, pattern: options.pattern, firstPageChars: STRING_PAGE_CHARS });
  if (text.includes("\n")) return createElement("div.json-text", pages);
  return createElement("span.json-string", '"', pages, '"');
}

/** Render a scalar, or a container on one line. */
function renderInlineValue(source, key, options) {
  if (source[0] === '"') return renderString(JSON.parse(source), key, options);
  if (!isContainer(source)) return createElement("span.json-literal", source);
  const members = listMembers(source).map(([memberKey, value], index) => [
    index > 0 && ", ",
    renderKey(memberKey),
    renderInlineValue(value, memberKey, options),
  ]);
  return [source[0], members, source.at(-1)];
}

function containsMatch(source, pattern) {
  return Boolean(pattern) && source.search(pattern) >= 0;
}

/** Nodes start open while `budget.rows` is positive. A member with a match is always shown. */
function renderMembers(members, budget, depth, options) {
  const matchIndex = members.findIndex(([key, value]) => containsMatch(`"${key}":${value}`, options.pattern));

  function renderRange(start, end, rangeBudget) {
    const nodes = [];
    let index = start;
    const hasRoom = () => (options.maxRows ? rangeBudget.rows > 0 : index - start < PAGE_ROWS);
    for (; index < end && (hasRoom() || index === matchIndex); index += 1) {
      nodes.push(renderMember(members[index], rangeBudget, depth, options));
    }
    const gapEnd = index < matchIndex && matchIndex < end ? matchIndex : end;
    if (index < gapEnd) nodes.push(createMoreButton(index, gapEnd));
    if (gapEnd < end) nodes.push(...renderRange(gapEnd, end, rangeBudget));
    return nodes;
  }

  function createMoreButton(start, end) {
    if (options.isTruncated) return createElement("div.muted", "…");
    const showMore = () => button.replaceWith(...renderRange(start, end, { rows: PAGE_ROWS }));
    const button = createButton(`${formatInteger(end - start)} more`, showMore, { class: "expand" });
    return button;
  }

  return renderRange(0, members.length, budget);
}

function renderMember([key, source], budget, depth, options) {
  budget.rows -= 1;
  if (!isContainer(source) || isInline(source)) {
    return createElement("div.json-row", renderKey(key), renderInlineValue(source, key, options));
  }
  const members = listMembers(source);
  const noun = source[0] === "{" ? "key" : "item";
  const size = options.isTruncated ? "…" : formatCount(members.length, noun);
  const summary = createElement(
    "summary",
    { "data-preview": source.slice(0, SUMMARY_CHARS) },
    renderKey(key),
    createElement("span.muted", source[0], size, source.at(-1)),
  );
  const body = createElement("div.json-members");

  function fillBody(bodyBudget) {
    if (!body.hasChildNodes()) setChildren(body, renderMembers(members, bodyBudget, depth + 1, options));
  }

  const isOpen = depth < MAX_OPEN_DEPTH && (budget.rows > 0 || containsMatch(source, options.pattern));
  if (isOpen) fillBody(budget);
  return createElement("details", { open: isOpen, ontoggle: () => fillBody({ rows: PAGE_ROWS }) }, summary, body);
}

/**
 * Render `json`, a valid object or array. The options are:
 * - `maxRows`: limits the rows that are shown at first.
 * - `pattern`: the nodes that lead to its first match are opened.
 * - `codeLanguage`: of the key "code".
 * - `showsEscapes`: terminal control sequences in strings are shown as characters.
 * - `isTruncated`: `json` is only the start of a document, so the sizes are unknown.
 */
export function renderJsonTree(json, options = {}) {
  const source = json.trim();
  const budget = { rows: options.maxRows ?? PAGE_ROWS };
  if (isInline(source)) return createElement("div.json-tree", renderInlineValue(source, null, options));
  return createElement("div.json-tree", renderMembers(listMembers(source), budget, 0, options));
}
