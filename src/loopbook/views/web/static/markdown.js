// Markdown, built from markdown-it's tokens. HTML in the text stays text, and an image becomes a link.

import { renderCode } from "./code.js";
import { createCopyButton, createElement } from "./dom.js";
import { fillWithLibrary } from "./libraries.js";
import { renderExternalLink, renderText } from "./text.js";

// Any other text has no markup, so the library is not loaded for it.
const POSSIBLE_MARKUP = /[*_`#[<|~\\&]|:\/\/|\n\s*\n|^(?: {4}|\t|\s*(?:[-+=>]|\d+[.)]))/m;
let parser;

function createParser(MarkdownIt) {
  const markdown = new MarkdownIt({ html: false, linkify: true });
  markdown.linkify.set({ fuzzyLink: false, fuzzyEmail: false }); // A file name such as "main.py" is not a host.
  return markdown.disable("reference"); // The text of a link definition would not be shown.
}

function createContainer(token) {
  if (token.hidden) return createElement("span"); // a paragraph in a tight list
  if (token.tag === "a") return renderExternalLink(token.attrGet("href"));
  const alignment = token.attrGet("style")?.replace("text-align:", "");
  return createElement(token.tag, { start: token.attrGet("start"), "data-align": alignment });
}

function renderCodeBlock({ content, info }) {
  const [language] = info.trim().split(/\s/);
  const code = content.replace(/\n$/, "");
  const copyButton = createCopyButton("Copy", () => code);
  return createElement("div.code-block", createElement("pre", renderCode(code, language)), copyButton);
}

function renderLeaf(token) {
  switch (token.type) {
    case "inline":
      return [convertTokens(token.children)];
    case "fence":
    case "code_block":
      return [renderCodeBlock(token)];
    case "code_inline":
      return [renderCode(token.content)];
    case "image":
      return [renderExternalLink(token.attrGet("src"), "Image: ", renderText(token.content || token.attrGet("src")))];
    case "softbreak":
    case "hardbreak":
      return ["\n"];
    case "hr":
      return [createElement("hr")];
    default:
      return renderText(token.content);
  }
}

function convertTokens(tokens) {
  const openNodes = [document.createDocumentFragment()];
  for (const token of tokens) {
    if (token.nesting > 0) openNodes.push(openNodes.at(-1).appendChild(createContainer(token)));
    else if (token.nesting < 0) openNodes.pop();
    else for (const node of renderLeaf(token)) openNodes.at(-1).append(node);
  }
  return openNodes[0];
}

export function hasMarkup(text) {
  return POSSIBLE_MARKUP.test(text);
}

export function renderMarkdown(text) {
  const renderPlain = () => createElement("p", renderText(text));
  if (!hasMarkup(text)) return createElement("div.markdown", renderPlain());

  function renderParsed(MarkdownIt) {
    parser ??= createParser(MarkdownIt);
    return convertTokens(parser.parse(text, {}));
  }

  return fillWithLibrary(createElement("div.markdown"), "markdown", renderParsed, renderPlain);
}
