// One row of the transcript.

import { renderAttachments } from "./attachments.js";
import { renderCall } from "./call_entry.js";
import { renderConfiguration } from "./configuration.js";
import { renderContent } from "./content.js";
import { createElement } from "./dom.js";
import { formatCompact, formatCost, formatDateTime, formatDuration, formatRatio, formatTokenUsage } from "./format.js";
import { markMatches } from "./matches.js";
import { renderCitations, renderSearches } from "./reply.js";
import { buildRunLink } from "./route.js";
import { getRowSeconds, getRowTitle } from "./rows.js";
import { renderText } from "./text.js";

const COMPACTION_LABELS = {
  evict: "old results were evicted",
  summary: "earlier messages were replaced by a summary",
  policy: "by the agent's policy",
};

function renderRequestLink(row, request) {
  return createElement("a", { href: buildRunLink(row.run.id, { tab: "requests", n: request.number }) }, "Request");
}

function renderFailedRequest(row, request) {
  const retryNote = request.retry_in > 0 && ` · backoff ${formatDuration(request.retry_in)}`;
  return createElement(
    "p.notice",
    { "data-tone": "bad" },
    renderText(request.error),
    retryNote,
    " · ",
    renderRequestLink(row, request),
  );
}

function describeStepCost({ cost, ownCost }) {
  if (cost === ownCost) return cost != null && formatCost(cost);
  const label = cost == null ? "cost unknown" : `${formatCost(cost)} with sub-agents`;
  return createElement("span", { title: `This step alone: ${formatCost(ownCost)}` }, label);
}

function renderOpenRequest({ entry, isLive }) {
  const request = entry.requests.at(-1);
  if (request.is_in_flight) return createElement("div.live-reply", createElement("p.muted", "Waiting for the model…"));
  if (isLive) return createElement("p.muted", "Waiting for the next attempt…");
  return !request.ended && createElement("p.muted", "Interrupted before the reply arrived.");
}

function renderStep(row, { renderStoredText, renderDetails }) {
  const { requests, usage, stop, detail, searches, citations, inherited } = row.entry;
  const lastRequest = requests.at(-1);
  const failedRequests = requests.filter(({ error }) => error);
  const reasoning = renderStoredText(".prose.muted", (entry) => entry.reasoning, { isProse: true });
  return {
    header: createElement("span.muted.model", renderText(lastRequest.model)),
    metadata: [
      stop && formatTokenUsage(usage),
      usage.cache_read_tokens && `${formatRatio(usage.cache_read_tokens, usage.input_tokens)} cached`,
      !inherited && (stop || row.cost) && describeStepCost(row),
      !row.isLive && lastRequest.ended && formatDuration(getRowSeconds(row)),
      renderRequestLink(row, lastRequest),
    ],
    body: [
      failedRequests.map((request) => renderFailedRequest(row, request)),
      renderDetails("Reasoning", reasoning),
      renderSearches(searches),
      renderStoredText(".prose", (entry) => entry.text, { isProse: true }),
      renderCitations(citations),
      detail && createElement("p.notice", { "data-tone": "bad" }, `${stop.replace("_", " ")}: `, renderText(detail)),
      renderOpenRequest(row),
    ],
  };
}

function renderMessage({ entry, run }, { source, renderStoredText }) {
  return {
    metadata: [formatDateTime(entry.at)],
    body: [
      renderStoredText(".prose", ({ text }) => text, { isProse: true }),
      renderAttachments(entry.media, run.id, source),
    ],
  };
}

function renderCompaction({ entry }) {
  const sizes = `${formatCompact(entry.tokens_before)} to ${formatCompact(entry.tokens_after)} tokens`;
  return { header: createElement("span.muted", `${sizes}: ${COMPACTION_LABELS[entry.method]}`) };
}

function renderMark({ entry, run }, { source, renderStoredText }) {
  const metadata = [formatDateTime(entry.at)];
  if (entry.what === "returned") {
    return { metadata, body: renderStoredText(".result", ({ text }) => text, { isProse: true }) };
  }
  return {
    header: createElement("span.muted", renderText(entry.text)),
    metadata,
    body: entry.configuration_seq != null && renderConfiguration(run.id, entry.configuration_seq, source),
  };
}

function renderSystem({ entry, run }, { source }) {
  return { body: renderConfiguration(run.id, entry.configuration_seq, source) };
}

const RENDERERS = {
  system: renderSystem,
  step: renderStep,
  call: renderCall,
  agent: renderCall,
  message: renderMessage,
  compaction: renderCompaction,
  mark: renderMark,
};

/** Render a section that is closed unless it has a search match. */
function renderDetails(title, content) {
  if (!content) return null;
  const isOpen = Boolean(content.querySelector("mark"));
  return createElement("details", { open: isOpen }, createElement("summary", title), content);
}

function renderHeader(row, source, header, metadata = []) {
  const showsAgentName = row.depth > 0 && !row.call;
  const metadataItems = metadata.filter(Boolean).map((item) => createElement("span", item));
  return createElement(
    "header",
    createElement("i.dot"),
    showsAgentName && createElement("span.agent-name", renderText(row.run.agent)),
    createElement("strong", renderText(getRowTitle(row))),
    row.entry.inherited && createElement("span.badge", "copied"),
    header,
    createElement("span.row-actions", source.renderRowActions?.(row)),
    createElement("span.metadata", metadataItems),
  );
}

/** `row.match` is set for the target of a search link. It has the complete `entry` and the `pattern` to highlight. */
export function renderEntry(row, source) {
  const { match } = row;

  /** Render the text that `getText` selects from the row's entry. */
  function renderStoredText(selector, getText, options) {
    const loadText = async () => getText(await source.loadEntry(row.run.id, row.index));
    return renderContent(selector, getText(match?.entry ?? row.entry), {
      ...options,
      loadText,
      pattern: match?.pattern,
    });
  }

  const { header, metadata, body } = RENDERERS[row.kind](row, { source, renderStoredText, renderDetails });
  const element = createElement(
    "article.entry",
    { "data-key": row.key, "data-kind": row.kind, tabindex: -1, style: { "--indent": row.indent } },
    row.kind !== "system" && renderHeader(row, source, header, metadata),
    body,
  );
  if (match && !element.querySelector("mark")) markMatches(element, match.pattern);
  return element;
}
