// The entry point of an exported file, which embeds its data.

import { createElement, createEmptyState, setChildren } from "./dom.js";
import { formatDateTime } from "./format.js";
import { mountLayout } from "./layout.js";
import { buildRunLink, getRoute } from "./route.js";
import { createRunView } from "./run.js";

const data = JSON.parse(document.getElementById("data").textContent);
const timelines = new Map(data.timelines.map((run) => [run.id, run]));
const archives = new Map(Object.entries(data.archives));
const bufferCache = new Map();
const main = mountLayout(createElement("span.muted.grow", `Exported ${formatDateTime(data.now)}`));
let viewController = new AbortController();
let currentView = null;

async function decompressBase64(base64) {
  const compressed = new Blob([Uint8Array.from(atob(base64), (character) => character.charCodeAt(0))]);
  const stream = compressed.stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

function loadBuffer(runId) {
  if (!bufferCache.has(runId)) bufferCache.set(runId, decompressBase64(archives.get(runId).buffer));
  return bufferCache.get(runId);
}

/**
 * A request is the first `prefixLength` bytes of request number `base`, then `size` bytes at `start` of the buffer.
 * The body is filled from its end, following the chain of bases.
 */
async function loadRequest(runId, number) {
  const buffer = await loadBuffer(runId);
  const { requests } = archives.get(runId);
  let delta = requests[number - 1];
  const body = new Uint8Array(delta.prefixLength + delta.size);
  let missingLength = body.length;
  while (missingLength > 0) {
    if (missingLength > delta.prefixLength) {
      body.set(buffer.subarray(delta.start, delta.start + missingLength - delta.prefixLength), delta.prefixLength);
      missingLength = delta.prefixLength;
    }
    delta = requests[delta.base - 1];
  }
  return body;
}

/** Return the bytes that `export.py` stored under `name`. */
async function loadPart(runId, name) {
  const range = archives.get(runId).parts[name];
  if (!range) throw new Error(`The file has no ${name}: the request was interrupted or was still in flight.`);
  const buffer = await loadBuffer(runId);
  return buffer.subarray(...range);
}

async function loadEntry(runId, index) {
  return timelines.get(runId).entries[index];
}

const source = {
  readOnly: true,
  loadEntry,
  loadRequest,
  loadResponse: (runId, number) => loadPart(runId, `response ${number}`),
  loadReply: async (runId, number) => JSON.parse(new TextDecoder().decode(await loadPart(runId, `reply ${number}`))),
  loadConfiguration: (runId, seq) => loadPart(runId, `configuration ${seq}`),
  loadMedia: (runId, seq, index) => loadPart(runId, `attachment ${seq}.${index}`),
};

function renderRoute() {
  if (getRoute().view !== "run") history.replaceState(null, "", buildRunLink(data.timelines[0].id));
  const route = getRoute();
  if (currentView?.handleRoute(route)) return;
  viewController.abort();
  viewController = new AbortController();
  currentView = null;
  if (!timelines.has(route.id)) {
    setChildren(main, createEmptyState("That run is not in this file", createElement("a", { href: "#/" }, "Back")));
    return;
  }
  currentView = createRunView(main, route, viewController.signal, source);
  currentView.update({ ...data, timelines: [timelines.get(route.id), ...data.timelines] });
}

addEventListener("hashchange", renderRoute);
renderRoute();
