// Source code with syntax highlighting.

import { createElement } from "./dom.js";
import { fillWithLibrary } from "./libraries.js";
import { renderText } from "./text.js";

const MAX_HIGHLIGHTED_CHARS = 50_000;
// The output of highlight.js consists of these tags and escaped text.
const MARKUP_TOKEN = /<span class="([^"]*)">|(<\/span>)|[^<]+/g;
const ENTITIES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#x27;": "'" };

/** Build the nodes one by one, because the page's policy forbids parsing a string as HTML. */
function convertMarkup(markup) {
  const openNodes = [document.createDocumentFragment()];
  for (const [token, className, closingTag] of markup.matchAll(MARKUP_TOKEN)) {
    if (closingTag) {
      openNodes.pop();
    } else if (className !== undefined) {
      openNodes.push(openNodes.at(-1).appendChild(createElement("span", { class: className })));
    } else {
      openNodes.at(-1).append(...renderText(token.replace(/&[#\w]+;/g, (entity) => ENTITIES[entity])));
    }
  }
  return openNodes[0];
}

/** Return a `code` element. `text` stays plain if `language` is missing or unknown. */
export function renderCode(text, language) {
  const renderPlain = () => renderText(text);
  if (!language || text.length > MAX_HIGHLIGHTED_CHARS) return createElement("code", renderPlain());

  function renderHighlighted(highlighter) {
    if (!highlighter.getLanguage(language)) return renderPlain();
    return convertMarkup(highlighter.highlight(text, { language }).value);
  }

  return fillWithLibrary(createElement("code"), "highlighter", renderHighlighted, renderPlain);
}
