// The transcript. Rows are rendered in chunks as they approach the viewport, so that a long run opens immediately.

import { createElement, setChildren } from "./dom.js";
import { renderEntry } from "./entry.js";
import { renderLiveReply } from "./reply.js";

const CHUNK_ROWS = 50;
const MAX_EAGER_CHUNKS = 6; // A run of this length is rendered completely, so that the browser's Find covers it.
const OBSERVER_OPTIONS = { rootMargin: "600px", scrollMargin: "600px" };

export function createTranscript(source, onSelect, signal) {
  const element = createElement("div.transcript", { onclick: handleClick });
  const chunks = [];
  const renderedRows = new Map(); // Maps a row's key to {node, signature}.
  const observer = new IntersectionObserver(handleIntersections, OBSERVER_OPTIONS);
  signal.addEventListener("abort", () => observer.disconnect());
  const liveReplies = new Map(); // by the id of a run
  let liveFrame = null;
  let match = null;
  let rows = [];
  let selectedKey;

  function handleClick({ target }) {
    const entry = target.closest(".entry");
    if (entry) onSelect(entry.dataset.key);
  }

  function handleIntersections(intersections) {
    for (const { target, isIntersecting } of intersections) {
      if (isIntersecting) renderChunk(chunks.indexOf(target));
    }
  }

  /** An unchanged row reuses its node, which preserves expanded text and the text selection. */
  function getRowNode(row) {
    const stored = row.call ?? { ...row.entry, calls: null };
    const signature = JSON.stringify([stored, row.isLive, row.cost, row.child?.is_program]);
    if (renderedRows.get(row.key)?.signature !== signature) {
      const rowMatch = match?.row.key === row.key ? match : null;
      renderedRows.set(row.key, { node: renderEntry({ ...row, match: rowMatch }, source), signature });
    }
    const { node } = renderedRows.get(row.key);
    node.classList.toggle("selected", row.key === selectedKey);
    return node;
  }

  function renderChunk(chunkIndex) {
    const chunk = chunks[chunkIndex];
    if (!chunk) return;
    const nodes = rows.slice(chunkIndex * CHUNK_ROWS, (chunkIndex + 1) * CHUNK_ROWS).map(getRowNode);
    for (const child of [...chunk.children]) {
      if (!nodes.includes(child)) child.remove();
    }
    for (const [index, node] of nodes.entries()) {
      if (chunk.children[index] !== node) chunk.insertBefore(node, chunk.children[index] ?? null);
    }
  }

  function renderChunksAround(rowIndex) {
    for (const offset of [-1, 0, 1]) renderChunk(Math.floor(rowIndex / CHUNK_ROWS) + offset);
  }

  function update(newRows) {
    rows = newRows;
    while (chunks.length * CHUNK_ROWS < rows.length) {
      const chunk = element.appendChild(createElement("div.chunk"));
      chunks.push(chunk);
      observer.observe(chunk);
    }
    for (const [index, chunk] of chunks.entries()) {
      if (index === 0 || chunks.length <= MAX_EAGER_CHUNKS || chunk.hasChildNodes()) renderChunk(index);
    }
    renderChunksAround(rows.length - 1);
    drawLiveReplies();
  }

  function drawLiveReplies() {
    liveFrame = null;
    for (const [runId, reply] of liveReplies) {
      const row = rows.findLast(({ run, isLive }) => isLive && run.id === runId);
      const request = row?.entry.requests.at(-1);
      const container = renderedRows.get(row?.key)?.node.querySelector(".live-reply");
      // A reply without a number belongs to the request in which it is first drawn.
      if (container) reply.request ??= request.number;
      const hasContent = reply.text || reply.reasoning || reply.calls?.length > 0;
      if (container && hasContent && reply.request === request.number) setChildren(container, renderLiveReply(reply));
    }
  }

  /** Show `reply`, the {text, reasoning, calls} so far, in the step of `runId` that waits for it. */
  function setLiveReply(runId, reply) {
    liveReplies.set(runId, { ...reply });
    liveFrame ??= requestAnimationFrame(drawLiveReplies);
  }

  /** Render the row of `newMatch`, a result of `findMatch`, expanded and highlighted, and scroll to the match. */
  function showMatch(newMatch) {
    match = newMatch;
    const { key } = match.row;
    renderedRows.delete(key);
    selectRow(
      rows.findIndex((row) => row.key === key),
      "start",
    );
    const { node } = renderedRows.get(key);
    const scrollToMatch = () => node.querySelector("mark")?.scrollIntoView({ block: "center" });
    node.addEventListener("rendered", scrollToMatch);
    scrollToMatch();
  }

  /** Select the row at `index`. With `scrollAlignment`, also scroll to it and focus it. */
  function selectRow(index, scrollAlignment) {
    renderedRows.get(selectedKey)?.node.classList.remove("selected");
    selectedKey = rows[index].key;
    renderChunksAround(index);
    if (scrollAlignment) {
      const { node } = renderedRows.get(selectedKey);
      node.scrollIntoView({ block: scrollAlignment });
      node.focus({ preventScroll: true });
    }
  }

  return { element, update, selectRow, setLiveReply, showMatch };
}
