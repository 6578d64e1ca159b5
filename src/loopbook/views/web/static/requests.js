// One request: its changes since the previous step, its body, and its response.

import { getCommonPrefixLength, renderJsonDiff } from "./diff.js";
import {
  createButton,
  createCopyButton,
  createElement,
  createEmptyState,
  createErrorMessage,
  downloadFile,
  setChildren,
} from "./dom.js";
import { formatInteger, formatRatio } from "./format.js";
import { elideBase64, isJsonContainer } from "./json.js";
import { renderJsonTree } from "./json_tree.js";
import { renderPagedText } from "./paging.js";
import { renderAssembledReply } from "./reply.js";
import { buildRunLink, navigate } from "./route.js";
import { renderText } from "./text.js";

const MODE_LABELS = {
  changes: "Changes",
  request: "Request",
  bytes: "Exact bytes",
  response: "Response",
  raw: "Raw response",
};

function decodeUtf8(bytes) {
  return new TextDecoder().decode(bytes);
}

/** A checkbox reveals the base64 values, if there are any. */
function renderExactBody(text) {
  const elidedText = elideBase64(text);
  const body = createElement("pre.body", renderPagedText(elidedText));
  const onchange = ({ target }) => setChildren(body, renderPagedText(target.checked ? text : elidedText));
  const checkbox = createElement("input", { type: "checkbox", onchange });
  return [elidedText !== text && createElement("label.muted", checkbox, " Show base64"), body];
}

function renderFormattedBody(text) {
  return isJsonContainer(text) ? createElement("div.body", renderJsonTree(elideBase64(text))) : renderExactBody(text);
}

function getStepLabel({ summary, step }) {
  return summary ? `Summary after step ${step}` : `Step ${step}`;
}

function renderChanges(before, after, description) {
  const prefixLength = getCommonPrefixLength(before, after);
  if (prefixLength === before.length && prefixLength === after.length) {
    return createElement("p.muted", `The request is identical to that of ${description}.`);
  }
  const prefixSize = `${formatInteger(prefixLength)} bytes (${formatRatio(prefixLength, after.length)})`;
  return [
    createElement("p.muted", `Changes since ${description}. The first ${prefixSize} are the same.`),
    renderJsonDiff(decodeUtf8(before), decodeUtf8(after)),
  ];
}

/** Compare the request with that of the previous step. A retry is also compared with the attempt before it. */
async function loadChanges(loadRequest, { attempts, attempt, previous }, bytes) {
  const earlierAttempt = attempts[attempt - 2];
  const stepChanges = previous
    ? renderChanges(await loadRequest(previous.number), bytes, `step ${previous.entry.step}`)
    : [
        createElement("p.muted", "This is the first step, so all of it is new."),
        renderFormattedBody(decodeUtf8(bytes)),
      ];
  return [
    stepChanges,
    earlierAttempt && renderChanges(await loadRequest(earlierAttempt.number), bytes, `attempt ${attempt - 1}`),
  ];
}

/** A failed response that had streamed nothing is shown as it is. */
async function loadReply(source, runId, number, text) {
  const reply = await source.loadReply(runId, number);
  const hasContent = reply.kind === "replied" || reply.text || reply.reasoning || reply.calls.length > 0;
  return hasContent ? renderAssembledReply(reply) : renderFormattedBody(text);
}

async function loadContent(source, runId, request, mode) {
  const { number } = request;
  const loadRequest = (requestNumber) => source.loadRequest(runId, requestNumber);
  const isResponse = mode === "response" || mode === "raw";
  const bytes = isResponse ? await source.loadResponse(runId, number) : await loadRequest(number);
  const filename = isResponse ? `${runId}-response-${number}.txt` : `${runId}-request-${number}.json`;
  const text = decodeUtf8(bytes);
  const toolbar = createElement(
    "div.toolbar",
    createElement("span.muted", `${formatInteger(bytes.length)} bytes`),
    createCopyButton("Copy", () => text),
    createButton("Download", () => downloadFile(filename, bytes)),
  );
  if (mode === "changes") return [toolbar, await loadChanges(loadRequest, request, bytes)];
  if (mode === "response") return [toolbar, await loadReply(source, runId, number, text)];
  return [toolbar, mode === "request" ? renderFormattedBody(text) : renderExactBody(text)];
}

/**
 * Return the requests of `run` in order. Each has its `entry`, all `attempts` at its reply, its own `attempt` number,
 * and `previous`, the request that the previous step answered.
 */
export function listRequests(run) {
  const requests = [];
  let attempts = [];
  let previous = null;
  for (const entry of run.entries.filter(({ kind }) => kind === "step")) {
    if (attempts.length > 0 && (entry.summary || attempts[0].entry.summary)) attempts = [];
    for (const request of entry.requests) {
      attempts.push({ ...request, entry, attempts, attempt: attempts.length + 1, previous });
      requests.push(attempts.at(-1));
    }
    if (entry.stop && !entry.summary) {
      previous = attempts.at(-1);
      attempts = [];
    }
  }
  return requests;
}

export function renderRequestView(source, run, route) {
  const requests = listRequests(run);
  if (!requests.length) {
    return run.is_program
      ? createEmptyState("No requests", "A workflow or a script calls no model itself. Open one of its sub-agents.")
      : createEmptyState("No request yet");
  }
  const number = Math.min(Math.max(1, Math.trunc(route.n) || 1), requests.length);
  const mode = Object.hasOwn(MODE_LABELS, route.show) ? route.show : "changes";
  const request = requests[number - 1];
  const { entry, model, error, attempt, attempts } = request;

  function buildRequestLink(changes) {
    return buildRunLink(run.id, { tab: "requests", n: number, show: route.show, ...changes });
  }

  function renderPagerLink(symbol, label, targetNumber) {
    const href = requests[targetNumber - 1] && buildRequestLink({ n: targetNumber });
    return createElement("a.button", { href, "aria-label": label }, symbol);
  }

  const numberInput = createElement("input", {
    type: "number",
    min: 1,
    max: requests.length,
    value: number,
    "aria-label": "Request",
    onchange: ({ target }) => navigate({ ...route, n: target.value }),
  });
  const stepLink = createElement("a", { href: buildRunLink(run.id, { at: entry.step }) }, getStepLabel(entry));
  const attemptLabel = attempts.length > 1 && `, attempt ${attempt} of ${attempts.length}`;
  const modeLinks = Object.entries(MODE_LABELS).map(([name, label]) =>
    createElement("a", { href: buildRequestLink({ show: name }), "aria-current": name === mode && "page" }, label),
  );
  const toolbar = createElement(
    "div.toolbar",
    renderPagerLink("←", "Previous request", number - 1),
    numberInput,
    createElement("span.muted", `of ${formatInteger(requests.length)}`),
    renderPagerLink("→", "Next request", number + 1),
    createElement("span.grow", stepLink, attemptLabel, " ", createElement("span.muted", renderText(model))),
    createElement("nav.segments", modeLinks),
  );
  const body = createElement("div.request");
  loadContent(source, run.id, request, mode)
    .catch(createErrorMessage)
    .then((content) => setChildren(body, content));
  return createElement(
    "div.page",
    toolbar,
    error && createElement("p.notice", { "data-tone": "bad" }, renderText(error)),
    body,
  );
}
