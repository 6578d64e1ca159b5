// Finds the row that a search link refers to, and highlights the match in it.

import { createElement } from "./dom.js";

const MAX_MARKS = 500;
const MAX_CANDIDATES = 20;
const WORD_SEPARATOR = String.raw`(?:\s|\\[nrt])+`; // whitespace, or its escape in JSON

/** Return the source of a pattern for `word` as it is, or with JSON's escapes. */
function buildWordSource(word) {
  const escaped = JSON.stringify(word).slice(1, -1);
  const asciiEscaped = escaped.replace(
    /[^\0-\x7f]/g,
    (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
  const variants = [...new Set([word, escaped, asciiEscaped])];
  return `(?:${variants.map((variant) => variant.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|")})`;
}

/** Return the patterns for `query` as a phrase, and for any of its words. */
function buildPatterns(query) {
  const words = query.trim().split(/\s+/).map(buildWordSource);
  return [new RegExp(words.join(WORD_SEPARATOR), "gi"), new RegExp(words.join("|"), "gi")];
}

/** Return the texts of `row` that the journal indexes under `role`, or under any role if that is missing. */
function listTexts(row, entry, role) {
  const call = row.call && entry.calls.find(({ position }) => position === row.call.position);
  const decisions = call ? call.decisions : [];
  const textsByRole = call
    ? {
        call: [call.arguments, call.name],
        tool: [call.result, call.traceback],
        user: decisions.map(({ text }) => text),
        system: decisions.map(({ detail }) => detail),
      }
    : { [role]: [entry.text, entry.reasoning, ...(entry.requests ?? []).map(({ error }) => error)] };
  return (role ? [textsByRole[role]] : Object.values(textsByRole)).flat(2).filter(Boolean);
}

function getTimeDistance({ entry, call }, time) {
  const times = call ? [call.opened, call.ended] : [entry.at, ...(entry.requests ?? []).map(({ ended }) => ended)];
  return Math.min(...times.map((rowTime) => Math.abs((rowTime ?? Infinity) - time)));
}

function listCandidates(rows, { at, role, tool, time }) {
  const namesCall = role === "call" || role === "tool" || Boolean(tool);
  const ownRows = rows.filter((row) => row.key === at || (row.depth === 0 && row.kind !== "system"));
  const stepRows = ownRows.filter((row) => row.key === at || String(row.entry.step) === at);
  // The time identifies a row also when the hit names the step before it, as for a failed request.
  const timedRows = time ? ownRows.filter((row) => getTimeDistance(row, time) === 0) : [];
  const candidates = [...new Set([...stepRows, ...timedRows])].filter(
    (row) => !row.call || !tool || row.call.tool === tool,
  );
  const getRank = (row) => Math.min(time ? getTimeDistance(row, time) : 0, Number.MAX_SAFE_INTEGER);
  const isUnlikely = (row) => namesCall && !row.call;
  return candidates.sort((first, second) => isUnlikely(first) - isUnlikely(second) || getRank(first) - getRank(second));
}

/** Return the row that `route` refers to, with its complete entry and the pattern that matches it, or null. */
export async function findMatch(rows, route, source) {
  const candidates = listCandidates(rows, route).slice(0, MAX_CANDIDATES);
  const entries = new Map();
  for (const pattern of route.q?.trim() ? buildPatterns(route.q) : []) {
    for (const row of candidates) {
      const entryKey = `${row.index} ${row.run.id}`;
      if (!entries.has(entryKey)) entries.set(entryKey, await source.loadEntry(row.run.id, row.index));
      const entry = entries.get(entryKey);
      if (listTexts(row, entry, route.role).some((text) => hasMatch(text, pattern))) return { row, entry, pattern };
    }
  }
  return candidates.length ? { row: candidates[0] } : null;
}

export function hasMatch(text, pattern) {
  return text.search(pattern) >= 0;
}

function listTextNodes(element) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) {
    if (!walker.currentNode.parentElement.closest("button")) nodes.push(walker.currentNode);
  }
  return nodes;
}

/** Wrap the matches of `pattern` in `mark` elements. A match may span several nodes. Return whether there is any. */
export function markMatches(element, pattern) {
  const nodes = listTextNodes(element);
  const text = nodes.map(({ data }) => data).join("");
  const matches = [...text.matchAll(pattern)].slice(0, MAX_MARKS);
  let nodeStart = 0;
  for (const node of nodes) {
    const nodeEnd = nodeStart + node.length;
    const isMarked = node.parentElement.localName === "mark";
    const overlaps = matches.filter(({ 0: match, index }) => index < nodeEnd && index + match.length > nodeStart);
    for (const { 0: match, index } of isMarked ? [] : overlaps.reverse()) {
      const range = new Range();
      range.setStart(node, Math.max(index, nodeStart) - nodeStart);
      range.setEnd(node, Math.min(index + match.length, nodeEnd) - nodeStart);
      range.surroundContents(createElement("mark"));
    }
    nodeStart = nodeEnd;
  }
  return matches.length > 0;
}
