// Rendering of untrusted text.

import { createElement } from "./dom.js";
import { isJsonContainer } from "./json.js";

// Control characters and bidirectional overrides, which can disguise text.
const CONTROL_CHARACTERS = /((?:(?![\n\t]|\r\n)[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}\u{E0000}-\u{E007F}])+)/u;
// Those, and every character that is invisible or looks like a space.
const INVISIBLE_CHARACTERS = /((?:(?![\n\t ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])+)/u;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{[]\s*[}\]]|[{}[\],:]|[^\s"{}[\],:]+/g;
const MAX_INDENT_LEVELS = 40;
const DIFF_LINE_CLASSES = { "+": ".added", "-": ".removed", "@": ".hunk" };

function formatCodePoint(character) {
  return `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
}

function renderCodePoints(characters) {
  const codePoints = [...characters].map(formatCodePoint);
  return createElement(
    "span.code-points",
    { title: "Invisible, or changes the direction of text" },
    codePoints.join(" "),
  );
}

/** `pattern` has one capture group, so `split` puts the matches at the odd indexes. */
function escapeMatches(text, pattern) {
  return text.split(pattern).map((part, index) => (index % 2 === 1 ? renderCodePoints(part) : part));
}

/** Return `text` as children, with control characters shown as code points. */
export function renderText(text) {
  return escapeMatches(text, CONTROL_CHARACTERS);
}

/** Return `text` as children, with all invisible characters shown as code points. Use it for text to be approved. */
export function renderExactText(text) {
  return escapeMatches(text, INVISIBLE_CHARACTERS);
}

/** Indent JSON token by token, because parsing would round large numbers. Return other text unchanged. */
export function formatJson(text) {
  if (!isJsonContainer(text)) return text;
  let output = "";
  let depth = 0;
  const getLineBreak = () => `\n${"  ".repeat(Math.min(depth, MAX_INDENT_LEVELS))}`;
  for (const token of text.match(JSON_TOKEN)) {
    if (token === "{" || token === "[") {
      depth += 1;
      output += token + getLineBreak();
    } else if (token === "}" || token === "]") {
      depth -= 1;
      output += getLineBreak() + token;
    } else if (token === ",") {
      output += token + getLineBreak();
    } else {
      output += token === ":" ? ": " : token;
    }
  }
  return output;
}

/** Return a link that opens in a new tab, or plain text if `url` is not an HTTP, HTTPS or mailto URL. */
export function renderExternalLink(url, ...children) {
  if (!/^(https?:\/\/|mailto:)/i.test(url)) return createElement("span", { title: url }, children);
  return createElement("a", { href: url, title: url, target: "_blank", rel: "noopener noreferrer" }, children);
}

export function isUnifiedDiff(text) {
  return /^@@ .* @@/m.test(text);
}

export function renderDiffLine(line, renderContent = renderText) {
  return createElement(`span.line${DIFF_LINE_CLASSES[line[0]] ?? ""}`, renderContent(line), "\n");
}

/** Render the preview of a call, in color if it is a unified diff. */
export function renderPreview(text) {
  if (!isUnifiedDiff(text)) return createElement("pre.exact", renderExactText(text));
  const lines = text.replace(/\n$/, "").split("\n");
  return createElement(
    "pre.exact",
    lines.map((line) => renderDiffLine(line, renderExactText)),
  );
}
