// One stored text, formatted as Markdown, JSON, a diff or terminal output, with buttons for Raw, Copy and Show all.

import { createButton, createElement, createErrorMessage, setChildren } from "./dom.js";
import { formatInteger } from "./format.js";
import { closeJsonPrefix, isJsonContainer } from "./json.js";
import { renderJsonTree } from "./json_tree.js";
import { hasMarkup, renderMarkdown } from "./markdown.js";
import { hasMatch, markMatches } from "./matches.js";
import { renderPagedText } from "./paging.js";
import { hasControlSequences, renderTerminalText } from "./terminal.js";
import { isUnifiedDiff, renderDiffLine } from "./text.js";

// The server sends one more character of each, which signals that the text is truncated.
const PREVIEW_CHARS = 800;
const PROSE_PREVIEW_CHARS = 6_000;
const PREVIEW_LINES = 8;
const OMITTED_PAGE_CHARS = 1_500;
const MAX_MARKDOWN_CHARS = 200_000;
const COPIED_LABEL_MS = 1200;

function selectFormat(text, json, { isProse, showsEscapes }) {
  if (json) return "json";
  if (!showsEscapes && hasControlSequences(text)) return "terminal";
  if (isProse) return "markdown";
  return isUnifiedDiff(text) ? "diff" : "plain";
}

function renderDiffPage(text) {
  return text
    .replace(/\n$/, "")
    .split("\n")
    .map((line) => renderDiffLine(line));
}

/** Convert an offset in code points, as the server counts, to one in UTF-16 code units. */
function convertOffset(text, codePointOffset) {
  let offset = 0;
  for (let count = 0; count < codePointOffset && offset < text.length; count += 1) {
    offset += text.codePointAt(offset) > 0xffff ? 2 : 1;
  }
  return offset;
}

function renderLines(text, format, { omission, pattern }) {
  const renderPage = { terminal: renderTerminalText, diff: renderDiffPage }[format];
  const start = omission ? convertOffset(text, omission.start) : text.length;
  if (start === text.length) return createElement("pre", renderPagedText(text, { renderPage, pattern }));
  const end = convertOffset(text, omission.end);
  const omitted = renderPagedText(text.slice(start, end), { renderPage, pattern, firstPageChars: OMITTED_PAGE_CHARS });
  return createElement(
    "pre",
    renderPagedText(text.slice(0, start), { renderPage, pattern }),
    createElement("span.omitted", { "data-label": omission.label }, omitted),
    renderPagedText(text.slice(end), { renderPage, pattern }),
  );
}

/**
 * Render `text`, which may be a preview. The options are:
 * - `loadText`: returns the complete text. Without it, `text` is complete and is shown in full.
 * - `isProse`: the text is Markdown, unless it is JSON.
 * - `length`: of the complete text, for the label of the button.
 * - `omission`: {start, end, label}, the part that the model did not see.
 * - `pattern`: `text` is complete, and is expanded and highlighted if it matches.
 * - `codeLanguage`: of the key "code" in JSON.
 * - `showsEscapes`: terminal control sequences are shown as characters, and not interpreted.
 */
export function renderContent(selector, text, options = {}) {
  if (!text) return null;
  const { loadText, isProse, length, omission, codeLanguage, showsEscapes } = options;
  const pattern = options.pattern && hasMatch(text, options.pattern) ? options.pattern : null;
  const previewChars = isProse ? PROSE_PREVIEW_CHARS : PREVIEW_CHARS;
  const body = createElement("div.content-body");
  const tools = createElement("div.content-tools");
  const expandButton = createButton("", () => reportErrors(toggleExpansion), { class: "expand" });
  const element = createElement(`div.content${selector}`, tools, body, expandButton);
  let fullText = !loadText || options.pattern || text.length <= previewChars ? text : null;
  let isExpanded = !loadText || Boolean(pattern);
  let chosenFormat = null;

  async function reportErrors(action) {
    try {
      await action();
    } catch (error) {
      element.append(createErrorMessage(error));
    }
  }

  async function toggleExpansion() {
    fullText ??= await loadText();
    isExpanded = !isExpanded;
    render();
    element.scrollIntoView({ block: "nearest" });
  }

  async function copyText(button) {
    fullText ??= await loadText();
    await navigator.clipboard.writeText(fullText);
    setChildren(button, "Copied");
    setTimeout(() => setChildren(button, "Copy"), COPIED_LABEL_MS);
  }

  function createFormatButton(label, format) {
    function chooseFormat() {
      chosenFormat = format;
      render();
      tools.firstChild.focus({ preventScroll: true });
    }
    return createButton(label, chooseFormat);
  }

  /** Return the button that switches between the formatted and the raw text, if they differ. */
  function createToggle(shownText, format, defaultFormat) {
    const isPlain = defaultFormat === "plain" || defaultFormat === "markdown";
    if (isPlain && (!hasMarkup(shownText) || shownText.length > MAX_MARKDOWN_CHARS)) return null;
    if (format !== "plain") return createFormatButton("Raw", "plain");
    return isPlain ? createFormatButton("Markdown", "markdown") : createFormatButton("Formatted", defaultFormat);
  }

  function render() {
    const prefix = isExpanded ? fullText : text.slice(0, previewChars);
    const isTruncated = !isExpanded && text.length > previewChars;
    const json = isJsonContainer(prefix) ? prefix : isTruncated && closeJsonPrefix(prefix);
    const defaultFormat = selectFormat(prefix, json, options);
    const showsOmission = omission && omission.start < prefix.length;
    let format = chosenFormat ?? (defaultFormat === "json" && showsOmission ? "plain" : defaultFormat);
    if (format === "json" && !json) format = "plain";
    if (format === "markdown" && prefix.length > MAX_MARKDOWN_CHARS) format = "plain";
    const isLimited = !isExpanded && !isProse;
    const shownText = isLimited && format !== "json" ? prefix.split("\n", PREVIEW_LINES).join("\n") : prefix;

    if (format === "json") {
      const maxRows = isLimited ? PREVIEW_LINES : undefined;
      setChildren(body, renderJsonTree(json, { maxRows, pattern, codeLanguage, showsEscapes, isTruncated }));
    } else {
      const renderFormat = format === "markdown" ? renderMarkdown : renderLines;
      setChildren(body, renderFormat(shownText, format, { omission, pattern }));
    }
    const copyButton = createButton("Copy", () => reportErrors(() => copyText(copyButton)));
    setChildren(tools, createToggle(prefix, format, defaultFormat), copyButton);

    const hasMore = isTruncated || shownText.trimEnd() !== prefix.trimEnd();
    const sizeLabel = length > previewChars ? `: ${formatInteger(length)} characters` : "";
    expandButton.hidden = isExpanded ? !loadText : !hasMore;
    expandButton.textContent = isExpanded ? "Show less" : `Show all${sizeLabel}`;
    element.classList.toggle("expanded", isExpanded && Boolean(loadText) && !isProse);
    if (pattern) highlightMatches(format);
  }

  /** A match that includes markup is visible only in the raw text. */
  function highlightMatches(format) {
    if (markMatches(body, pattern) || format === "plain" || chosenFormat) return;
    chosenFormat = "plain";
    render();
  }

  if (pattern) body.addEventListener("rendered", () => highlightMatches());
  render();
  return element;
}
