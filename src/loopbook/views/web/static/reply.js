// The parts of a model's reply that the transcript, a live reply and the Requests tab share.

import { renderContent } from "./content.js";
import { createElement } from "./dom.js";
import { formatTokenUsage } from "./format.js";
import { renderMarkdown } from "./markdown.js";
import { renderExternalLink, renderText } from "./text.js";

const MAX_LIVE_CHARS = 20_000; // A live reply is drawn again at each frame, so only its end is shown.
const LIVE_PREVIEW_CHARS = 400;

export function renderSearches(queries = []) {
  return queries.map((query) =>
    createElement("p.search", createElement("span.muted", "Web search "), renderText(query)),
  );
}

export function renderCitations(citations = []) {
  const items = [...Map.groupBy(citations, ({ url }) => url)].map(([url, [first, ...others]]) => {
    const passages = new Set([first, ...others].map(({ text }) => text).filter(Boolean));
    return createElement(
      "li",
      renderExternalLink(url, renderText(first.title || url)),
      first.title && URL.canParse(url) && createElement("span.muted", ` ${new URL(url).host}`),
      [...passages].map((passage) => createElement("q.muted", renderText(passage))),
    );
  });
  return items.length > 0 && createElement("ol.citations", { "aria-label": "Sources" }, items);
}

function getTail(text, maxChars) {
  return text.length > maxChars ? `…${text.slice(-maxChars)}` : text;
}

/** Render a reply as far as it has been generated. */
export function renderLiveReply({ text = "", reasoning = "", calls = [] }) {
  return [
    reasoning && createElement("p.prose.muted", renderText(getTail(reasoning, LIVE_PREVIEW_CHARS))),
    text && renderMarkdown(getTail(text, MAX_LIVE_CHARS)),
    calls.map((call) =>
      createElement("pre.muted", renderText(`${call.tool} ${getTail(call.text, LIVE_PREVIEW_CHARS)}`)),
    ),
  ];
}

/** Render a `replied` event, or the part of a failed response that had arrived. */
export function renderAssembledReply(reply) {
  const { kind, text, reasoning, calls = [], usage = {}, stop = "done", detail } = reply;
  const facts = [
    `Stop: ${stop.replace("_", " ")}`,
    detail,
    formatTokenUsage(usage),
    reply.response_model,
    reply.response_id,
  ];
  const status =
    kind === "replied" ? facts.filter(Boolean).join(" · ") : "The response is incomplete. This much arrived.";
  const renderPart = (title, content) => content && createElement("section", createElement("h3", title), content);
  return createElement(
    "div.reply.card",
    createElement("p.muted", renderText(status)),
    renderPart("Reasoning", renderContent(".prose.muted", reasoning, { isProse: true })),
    renderSearches(reply.searches),
    renderPart("Text", renderContent(".prose", text, { isProse: true })),
    renderCitations(reply.citations),
    calls.map((call) => renderPart(["Call ", renderText(call.tool)], renderContent(".result", call.arguments || "{}"))),
  );
}
