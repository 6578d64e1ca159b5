// Long text in pages, because a browser takes seconds to lay out megabytes.

import { createButton, createElement } from "./dom.js";
import { formatInteger } from "./format.js";
import { renderText } from "./text.js";

const PAGE_CHARS = 100_000;
const MATCH_CONTEXT_CHARS = 1_000;
const MAX_LINE_CHARS = 500;

/** Move `offset` forward to the start of a line, or else out of a surrogate pair. */
function alignOffset(text, offset) {
  if (offset <= 0) return 0;
  if (offset >= text.length) return text.length;
  const lineEnd = text.slice(offset, offset + MAX_LINE_CHARS).indexOf("\n");
  if (lineEnd >= 0) return offset + lineEnd + 1;
  return text.codePointAt(offset - 1) > 0xffff ? offset + 1 : offset;
}

/** Render the first page of `text`, and the page with the first match of `pattern`. A button replaces each gap. */
export function renderPagedText(text, { renderPage = renderText, pattern, firstPageChars = PAGE_CHARS } = {}) {
  function renderRange(start, end, pageChars) {
    const pageEnd = Math.min(end, alignOffset(text, start + pageChars));
    const page = createElement("span", renderPage(text.slice(start, pageEnd)));
    if (pageEnd === end) return [page];
    const label = `Show more: ${formatInteger(end - pageEnd)} characters are left`;
    const showMore = () => button.replaceWith(...renderRange(pageEnd, end, PAGE_CHARS));
    const button = createButton(label, showMore, { class: "expand" });
    return [page, button];
  }

  const matchOffset = pattern ? text.search(pattern) : -1;
  if (matchOffset < Math.max(MATCH_CONTEXT_CHARS, firstPageChars - MATCH_CONTEXT_CHARS)) {
    return renderRange(0, text.length, firstPageChars);
  }
  const matchPageStart = alignOffset(text, matchOffset - MATCH_CONTEXT_CHARS);
  return [
    ...renderRange(0, matchPageStart, MATCH_CONTEXT_CHARS),
    ...renderRange(matchPageStart, text.length, firstPageChars),
  ];
}
