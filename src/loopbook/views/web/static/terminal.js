// Terminal output with ANSI colors. Blinking and concealment are ignored, so all of the text can be read.

import { createElement } from "./dom.js";
import { fillWithLibrary } from "./libraries.js";
import { renderText } from "./text.js";

const CONTROL_SEQUENCE = /\x1b\[[\d;?]*[a-zA-Z]/g;
// A hyperlink or window title (OSC), or a choice of character set, which `tput sgr0` writes. Anser reads neither.
const UNSTYLED_SEQUENCE = /\x1b(?:\](?:8|[012]);[^\x07\x1b\n]*(?:\x07|\x1b\\)|\([0B])/g;

export function hasControlSequences(text) {
  return /\x1b[[\](]/.test(text);
}

function stripControlSequences(text) {
  return text.replace(CONTROL_SEQUENCE, "");
}

function renderSegment({ content, fg, bg, decorations }) {
  if (!fg && !bg && !decorations.length) return renderText(content);
  const attributes = {
    "data-decorations": decorations.join(" "),
    "data-foreground": Boolean(fg),
    style: { "--foreground": `rgb(${fg})`, "--background": bg ? `rgb(${bg})` : "transparent" },
  };
  return createElement("span.ansi", attributes, renderText(content));
}

export function renderTerminalText(rawText) {
  const text = rawText.replace(UNSTYLED_SEQUENCE, "");
  if (!hasControlSequences(text)) return renderText(text);
  return fillWithLibrary(
    createElement("span"),
    "ansi",
    (Anser) => Anser.ansiToJson(text, { remove_empty: true }).map(renderSegment),
    () => renderText(stripControlSequences(text)),
  );
}
