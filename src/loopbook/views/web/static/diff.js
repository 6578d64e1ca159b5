// The difference between two request bodies. JSON objects are compared member by member, whatever the provider.

import { createButton, createElement } from "./dom.js";
import { formatCount } from "./format.js";
import { elideBase64, splitFields, splitMembers } from "./json.js";
import { renderPagedText } from "./paging.js";
import { formatJson, renderDiffLine } from "./text.js";

const CONTEXT_LINES = 3;
const PAGE_LINES = 1_000;
const LINE_PAGE_CHARS = 10_000;

export function getCommonPrefixLength(before, after) {
  let length = 0;
  while (length < before.length && before[length] === after[length]) length += 1;
  return length;
}

/** Return hunks of the form {unchanged} or {removed, added}. An item that the other list lacks is a change. */
function diffLists(before, after) {
  const beforeItems = new Set(before);
  const afterItems = new Set(after);
  const hunks = [];
  let beforeIndex = 0;
  let afterIndex = 0;
  while (beforeIndex < before.length || afterIndex < after.length) {
    const unchanged = [];
    const removed = [];
    const added = [];
    while (beforeIndex < before.length && before[beforeIndex] === after[afterIndex]) {
      unchanged.push(before[beforeIndex]);
      beforeIndex += 1;
      afterIndex += 1;
    }
    while (beforeIndex < before.length && !afterItems.has(before[beforeIndex])) removed.push(before[beforeIndex++]);
    while (afterIndex < after.length && !beforeItems.has(after[afterIndex])) added.push(after[afterIndex++]);
    if (!unchanged.length && !removed.length && !added.length) {
      // The item was moved or repeated. Advance in the list that has more items left.
      if (before.length - beforeIndex > after.length - afterIndex) {
        removed.push(before[beforeIndex++]);
      } else {
        added.push(after[afterIndex++]);
      }
    }
    if (unchanged.length) hunks.push({ unchanged });
    if (removed.length || added.length) hunks.push({ removed, added });
  }
  return hunks;
}

function splitJsonLines(values) {
  return values.flatMap((value) => formatJson(value).split("\n"));
}

function renderSignedLines(sign, lines) {
  const renderLine = (line) => renderPagedText(elideBase64(line), { firstPageChars: LINE_PAGE_CHARS });
  const nodes = lines.slice(0, PAGE_LINES).map((line) => renderDiffLine(`${sign} ${line}`, renderLine));
  if (lines.length <= PAGE_LINES) return nodes;
  const showMore = () => button.replaceWith(...renderSignedLines(sign, lines.slice(PAGE_LINES)));
  const button = createButton(`Show more: ${formatCount(lines.length - PAGE_LINES, "line")}`, showMore, {
    class: "expand",
  });
  return [...nodes, button];
}

function renderOmission(count, noun) {
  return createElement("span.line.hunk", `  ${formatCount(count, noun)} unchanged\n`);
}

function renderContextLines(lines) {
  const omittedCount = lines.length - 2 * CONTEXT_LINES;
  if (omittedCount < 2) return renderSignedLines(" ", lines);
  return [
    renderSignedLines(" ", lines.slice(0, CONTEXT_LINES)),
    renderOmission(omittedCount, "line"),
    renderSignedLines(" ", lines.slice(-CONTEXT_LINES)),
  ];
}

/** An item that was replaced by exactly one other is compared line by line. */
function renderChangedItems(removed, added) {
  const beforeLines = splitJsonLines(removed);
  const afterLines = splitJsonLines(added);
  if (removed.length !== 1 || added.length !== 1) {
    return [renderSignedLines("-", beforeLines), renderSignedLines("+", afterLines)];
  }
  return diffLists(beforeLines, afterLines).map((hunk) => {
    if (hunk.unchanged) return renderContextLines(hunk.unchanged);
    return [renderSignedLines("-", hunk.removed), renderSignedLines("+", hunk.added)];
  });
}

function splitItems(value) {
  if (value === undefined) return [];
  return value.startsWith("[") ? splitMembers(value) : [value];
}

function renderFieldDiff(name, before, after) {
  const hunks = diffLists(splitItems(before), splitItems(after));
  const addedCount = hunks.flatMap((hunk) => hunk.added ?? []).length;
  const removedCount = hunks.flatMap((hunk) => hunk.removed ?? []).length;
  const heading = createElement(
    "h3",
    name,
    addedCount > 0 && createElement("span.plus", `+${addedCount}`),
    removedCount > 0 && createElement("span.minus", `−${removedCount}`),
  );
  const lines = hunks.map((hunk) =>
    hunk.unchanged ? renderOmission(hunk.unchanged.length, "item") : renderChangedItems(hunk.removed, hunk.added),
  );
  return createElement("section.change", heading, createElement("pre", lines));
}

export function renderJsonDiff(beforeText, afterText) {
  const before = new Map(splitFields(beforeText));
  const after = new Map(splitFields(afterText));
  const names = [...new Set([...after.keys(), ...before.keys()])];
  const changedNames = names.filter((name) => before.get(name) !== after.get(name));
  const unchangedNames = names.filter((name) => before.get(name) === after.get(name));
  return [
    changedNames.map((name) => renderFieldDiff(name, before.get(name), after.get(name))),
    unchangedNames.length > 0 && createElement("p.muted", `Unchanged: ${unchangedNames.join(", ")}.`),
  ];
}
