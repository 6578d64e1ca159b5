// A run and its sub-agents as a flat list of rows, for the transcript and the waterfall.
//
// Links refer to a row by its key: "3" is step 3, "3.2" its second call, and "3.2/1" step 1 of that call's sub-agent.
// A row's `cost` includes the rows below it, and is null if unknown.

// The parent's call row already shows these marks of a sub-agent.
const HIDDEN_SUBAGENT_MARKS = ["done", "waiting", "resumed", "returned"];

function sumCosts(costs) {
  return costs.includes(null) ? null : costs.reduce((sum, cost) => sum + cost, 0);
}

/** Return the spans in which `call` executed or waited. A span that was interrupted has no end. */
function getCallSpans(call, run, now) {
  const openEnd = ["running", "waiting", "queued"].includes(run.status) ? now : null;
  const spans = call.decisions.map(({ about, asked, at }) => ({
    type: about === "deferred" ? "deferred" : "decision",
    start: asked,
    end: at ?? call.ended ?? openEnd,
  }));
  if (call.started != null) {
    const laterDecision = call.decisions.find((decision) => decision.asked >= call.started);
    const end = laterDecision?.asked ?? call.ended ?? (run.status === "running" ? now : null);
    spans.push({ type: "work", start: call.started, end, failed: call.is_error });
  }
  return spans.sort((first, second) => first.start - second.start);
}

function getStepSpans(entry, isLive, now) {
  return entry.requests.flatMap(({ started, ended, error, retry_in: retryIn, is_in_flight: isInFlight }, index) => {
    const attempt = { type: "work", start: started, end: isInFlight ? now : ended, failed: Boolean(error) };
    const nextStart = entry.requests[index + 1]?.started ?? (isLive ? now : null);
    if (!retryIn || nextStart == null) return [attempt];
    return [attempt, { type: "backoff", start: ended, end: Math.min(nextStart, ended + retryIn) }];
  });
}

/** A fork does not pay for a copied step. The provider may have billed a request whose process died. */
function getOwnCost(entry) {
  if (entry.inherited) return 0;
  return entry.requests.some((request) => request.ended == null && !request.is_in_flight) ? null : entry.cost;
}

/** Return the index of the step that waits for a reply or for its next attempt, or -1. */
function findLiveStep(run) {
  if (run.status !== "running") return -1;
  const index = run.entries.findLastIndex(({ kind, what }) => kind === "step" || what === "resumed");
  const request = run.entries[index]?.requests?.at(-1);
  return request?.is_in_flight || request?.retry_in != null ? index : -1;
}

/** Map each step number to the index of the last entry that has it. */
function indexSteps(entries) {
  const indexByStep = new Map();
  for (const [index, entry] of entries.entries()) {
    if (entry.kind === "step" && !entry.summary) indexByStep.set(entry.step, index);
  }
  return indexByStep;
}

/** A fork is stored as stopped and then resumed. Neither mark tells anything once it has continued. */
function isForkStartMark(entries, index) {
  const isStartAt = (forkIndex) => entries[forkIndex]?.what === "forked" && entries[forkIndex + 2]?.what === "resumed";
  return isStartAt(index - 1) || isStartAt(index - 2);
}

/** The parent shows a script's prompt, which is its code, and a message that it forwards after a handoff. */
function isHiddenInParent(run, entry) {
  if (entry.kind === "mark") return HIDDEN_SUBAGENT_MARKS.includes(entry.what);
  return entry.source === "sent" || (run.is_program && entry.source === "prompt");
}

/** Return the rows of `run` alone, with keys relative to it. */
function buildOwnRows(run, now) {
  const indexByStep = indexSteps(run.entries);
  const liveIndex = findLiveStep(run);
  const rows = [];
  const forwardingRows = [];
  if (run.configuration_seq != null) {
    const entry = { kind: "system", step: 0, at: run.started, configuration_seq: run.configuration_seq };
    rows.push({ key: "system", kind: "system", run, entry, spans: [] });
  }
  for (const [index, entry] of run.entries.entries()) {
    const key = String(indexByStep.get(entry.step) === index ? entry.step : `e${index}`);
    const row = { key, kind: entry.kind, run, index, entry, spans: [], isLive: index === liveIndex };
    if (entry.kind === "compaction") row.spans = [{ type: "instant", start: entry.at, end: entry.at }];
    if (entry.kind === "step") {
      row.spans = getStepSpans(entry, row.isLive, now);
      row.ownCost = getOwnCost(entry);
    }
    if (!entry.is_program && !isForkStartMark(run.entries, index)) rows.push(row);
    while (forwardingRows[0]?.call.message_index === index) rows.push(forwardingRows.shift());
    for (const call of entry.calls ?? []) {
      const kind = call.child ? "agent" : "call";
      (call.message_index == null ? rows : forwardingRows).push({
        key: `${entry.step}.${call.position}`,
        kind,
        run,
        index,
        entry,
        call,
        spans: getCallSpans(call, run, now),
      });
    }
  }
  // One entry holds all calls of a program, so its events would otherwise follow its last call.
  return run.is_program ? rows.sort((first, second) => getRowTime(first) - getRowTime(second)) : rows;
}

/** The first of `timelines` is the run to show, and the others are its descendants. */
export function buildRows(timelines, now) {
  const runs = new Map(timelines.map((run) => [run.id, run]));
  const unplacedRows = new Map(); // by the id of a sub-agent's run
  const rows = [];

  /** A handoff calls the same run repeatedly. Each call takes the rows up to its result, and the last takes the rest. */
  function takeChildRows(child, call, isLastCall) {
    if (!unplacedRows.has(child.id)) {
      const childRows = buildOwnRows(child, now).filter(({ entry }) => !isHiddenInParent(child, entry));
      unplacedRows.set(child.id, childRows);
    }
    const childRows = unplacedRows.get(child.id);
    const count = isLastCall ? -1 : childRows.findIndex((row) => getRowTime(row) > call.ended);
    return childRows.splice(0, count < 0 ? Infinity : count);
  }

  /** Return the total cost of `ownRows` and their descendants. */
  function appendRows(ownRows, keyPrefix, depth, indent) {
    const lastCallRows = new Map(ownRows.filter(({ call }) => call?.child).map((row) => [row.call.child, row]));
    const costs = [];
    let stepRow;
    for (const row of ownRows) {
      row.key = keyPrefix + row.key;
      row.depth = depth;
      row.indent = row.call && !row.entry.is_program ? indent + 1 : indent;
      rows.push(row);
      if (row.kind === "step") {
        stepRow = row;
        row.cost = row.ownCost;
        costs.push(row.ownCost);
      }
      row.child = runs.get(row.call?.child);
      if (!row.child) continue;
      const childRows = takeChildRows(row.child, row.call, lastCallRows.get(row.child.id) === row);
      const childCost = appendRows(childRows, `${row.key}/`, depth + 1, row.indent + 1);
      row.cost = row.entry.inherited ? 0 : childCost;
      costs.push(row.cost);
      if (stepRow) stepRow.cost = sumCosts([stepRow.cost, row.cost]);
    }
    return sumCosts(costs);
  }

  appendRows(buildOwnRows(timelines[0], now), "", 0, 0);
  return rows;
}

export function getRowTime({ entry, call }) {
  return call?.opened ?? entry.at;
}

/** Return the duration of a row without its waits for a person, or null if it has no end. */
export function getRowSeconds({ spans }) {
  const timedSpans = spans.filter(({ type }) => type !== "decision" && type !== "instant");
  const end = timedSpans.at(-1)?.end;
  return end == null ? null : end - timedSpans[0].start;
}

/** Return whether the call of `row` ran a script, whose only argument is its code. */
export function isScriptRow({ call, child }) {
  return Boolean(child?.is_program) && /^\s*\{\s*"code"\s*:/.test(call.arguments);
}

export function getRowTitle({ kind, entry, call, run }) {
  // A script numbers its calls, and a workflow names them.
  if (call) return call.name && call.name !== String(call.position) ? `${call.name}: ${call.tool}` : call.tool;
  if (kind === "system") return "Configuration";
  if (kind === "step") return entry.summary ? "Summary" : `Step ${entry.step}`;
  if (kind === "compaction") return "Compacted";
  if (kind === "mark") return entry.what[0].toUpperCase() + entry.what.slice(1);
  const titleBySource = {
    history: `Earlier: ${entry.by}`,
    prompt: run.is_program ? "Input" : "Prompt",
    sent: "Message",
    steered: `Steered by ${entry.by}`,
    nudged: "Nudge",
  };
  return titleBySource[entry.source];
}
