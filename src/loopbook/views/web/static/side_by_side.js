// A run and its fork side by side. Each transcript opens at the first row that differs.

import { watchResource } from "./api.js";
import { createBadge, createElement, createErrorMessage, createMetricList, setChildren } from "./dom.js";
import { formatCost, formatDuration, formatInteger, formatTokenUsage } from "./format.js";
import { createPendingList } from "./pending.js";
import { buildRunLink } from "./route.js";
import { buildRows } from "./rows.js";
import { RUN_LOADERS } from "./run_loaders.js";
import { renderText } from "./text.js";
import { createTranscript } from "./transcript.js";
import { createRunFollower } from "./updates.js";

function renderSummary(title, run) {
  const lastRequest = run.entries.findLast((entry) => entry.requests?.length)?.requests.at(-1);
  return [
    createElement(
      "div.title",
      createElement("h2", title),
      createBadge(run.status),
      createElement("a.mono", { href: buildRunLink(run.id) }, renderText(run.id)),
    ),
    createMetricList([
      ["Model", renderText(lastRequest?.model ?? "–")],
      ["Cost", formatCost(run.cost)],
      ["Steps", formatInteger(run.steps)],
      ["Tokens", formatTokenUsage(run.usage)],
      ["Active time", formatDuration(run.seconds)],
    ]),
  ];
}

/** A fork copies its events with their times, so equal entries are shared ones. */
function countSharedEntries(leftRun, rightRun) {
  const getIdentity = (entry) => entry && JSON.stringify([entry.kind, entry.step, entry.at, entry.text]);
  const index = leftRun.entries.findIndex((entry, at) => getIdentity(entry) !== getIdentity(rightRun.entries[at]));
  return index < 0 ? leftRun.entries.length : index;
}

function createColumn(title, id, signal, onLoad) {
  const summary = createElement("header", createElement("span.muted", "Loading…"));
  const transcript = createTranscript(RUN_LOADERS, () => {}, signal);
  const pendingList = createPendingList(signal);
  const pane = createElement("div.pane", transcript.element, pendingList.element, createElement("div.end"));
  const column = { element: createElement("section", summary, pane), run: null, selectEntry };
  const followRuns = createRunFollower(transcript.setLiveReply, signal);
  let rows;

  function selectEntry(entryIndex) {
    const index = rows.findIndex((row) => row.depth === 0 && row.index >= entryIndex);
    transcript.selectRow(index < 0 ? rows.length - 1 : index, "start");
  }

  function showRun(data) {
    const isFirstUpdate = !column.run;
    column.run = data.timelines[0];
    rows = buildRows(data.timelines, data.now);
    setChildren(summary, renderSummary(title, column.run));
    transcript.update(rows);
    pendingList.update(data.pending);
    followRuns(data.timelines);
    if (isFirstUpdate) onLoad();
  }

  watchResource("run", { id }, signal, showRun, (error) => setChildren(summary, createErrorMessage(error)));
  return column;
}

export function mountSideBySideView(main, { left, right }, signal) {
  const columns = [
    createColumn("Original", left, signal, selectFirstDifference),
    createColumn("Fork", right, signal, selectFirstDifference),
  ];

  function selectFirstDifference() {
    if (!columns.every((column) => column.run)) return;
    const sharedCount = countSharedEntries(columns[0].run, columns[1].run);
    for (const column of columns) column.selectEntry(sharedCount);
  }

  setChildren(
    main,
    createElement(
      "div.side-by-side",
      columns.map((column) => column.element),
    ),
  );
}
