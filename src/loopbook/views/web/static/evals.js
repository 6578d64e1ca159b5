// The list of evals, the report of one eval, and the comparison of two.

import { fetchJson, watchResource } from "./api.js";
import {
  createBadge,
  createButton,
  createElement,
  createEmptyState,
  createErrorMessage,
  createListHeader,
  createMetricList,
  createRelativeTime,
  setChildren,
  setChildrenKeepingFocus,
} from "./dom.js";
import { createSelect } from "./filters.js";
import {
  formatCompact,
  formatCost,
  formatCount,
  formatDateTime,
  formatDuration,
  formatInteger,
  formatPercent,
} from "./format.js";
import { buildLink, buildRunLink, navigate } from "./route.js";
import { renderText } from "./text.js";

const EVAL_PAGE_SIZE = 20;
const TASK_PAGE_SIZE = 200;
const MAX_COMPARISON_CHOICES = 100;
const MAX_REASONS = 5;
const SIGNIFICANCE_LEVEL = 0.05;
const OUTCOME_SYMBOLS = { passed: "✓", failed: "✗", unfinished: "…" };

function buildEvalLink(id) {
  return buildLink({ view: "eval", id });
}

function renderBackLink() {
  return createElement("a", { href: buildLink({ view: "evals" }) }, "← Evals");
}

function getOutcomeCounts(summary) {
  return Object.entries(summary.counts).filter(([, count]) => count);
}

function getFailedTrials(task) {
  return task.trials.filter((trial) => trial.run && trial.outcome !== "passed");
}

function formatScore(task) {
  return task?.scored ? `${task.passed}/${task.scored}` : "–";
}

function renderMeter(summary) {
  const segments = getOutcomeCounts(summary).map(([outcome, count]) =>
    createElement("i", { "data-status": outcome, style: { flex: count } }),
  );
  return createElement("span.meter", segments);
}

function renderPassRate({ pass_rate: passRate, interval }) {
  if (!interval) return "–";
  return [
    formatPercent(passRate),
    " ",
    createElement("small.muted", { title: "95% interval" }, interval.map(formatPercent).join(" to ")),
  ];
}

/** Mount a page that watches `path`, and shows `renderContent(data, limit, showMoreButton)`. */
function mountWatchedPage(main, signal, { path, parameters, header, renderContent }) {
  const body = createElement("div.stack", createElement("span.muted", "Loading…"));
  let limit = TASK_PAGE_SIZE;

  function showData(data) {
    const showMoreButton = createButton("Show more", () => {
      limit *= 2;
      showData(data);
    });
    setChildrenKeepingFocus(body, renderContent(data, limit, showMoreButton));
  }

  setChildren(main, createElement("div.page", header, body));
  const showError = (error) => setChildren(body, createErrorMessage(error));
  watchResource(path, parameters, signal, showData, showError);
}

function renderStateBadge(state) {
  return state !== "finished" && [" ", createBadge(state)];
}

function renderEvalRow({ id, agent, model, tasks, repeats, summary, started, state }) {
  return createElement(
    "a.item.row.eval",
    { href: buildEvalLink(id), "data-focusable": true },
    createElement(
      "span",
      createElement("strong", renderText(id)),
      renderStateBadge(state),
      createElement("span.id", formatCount(tasks, "task"), repeats > 1 && ` × ${repeats}`),
    ),
    createElement("span", renderText(agent), createElement("span.id", renderText(model))),
    createElement(
      "span",
      `${formatInteger(summary.counts.passed)} of ${formatInteger(tasks * repeats)} passed`,
      renderMeter(summary),
    ),
    createElement("span", renderPassRate(summary)),
    createElement("span.number", formatCost(summary.cost)),
    createRelativeTime(started),
  );
}

export function mountEvalsView(main, route, signal) {
  const limit = Number(route.limit) || EVAL_PAGE_SIZE;

  function renderContent(evals) {
    if (!evals.length) {
      return createEmptyState(
        "No evals yet",
        "Run ",
        createElement("code", "loopbook eval AGENT TASKS"),
        ", and it appears here.",
      );
    }
    const listHeader = createListHeader(
      "div.item.row.eval",
      ["Eval", "Agent", "Trials", "Pass rate, 95% interval"],
      ["Cost", "Started"],
    );
    return [
      createElement("div.card.list", listHeader, evals.map(renderEvalRow)),
      evals.length === limit && createButton("Show more", () => navigate({ view: "evals", limit: 2 * limit })),
    ];
  }

  mountWatchedPage(main, signal, {
    path: "evals",
    parameters: { limit },
    header: createElement("h1", "Evals"),
    renderContent,
  });
}

/** Render why each trial of `task` did not pass, as a link to its run. */
function renderFailureReasons(task, prefix = "") {
  const trials = getFailedTrials(task).slice(0, MAX_REASONS);
  return trials.map(({ run, repeat, outcome, reasons }) =>
    createElement(
      "a.notice",
      { href: buildRunLink(run), "data-status": outcome, "data-focusable": true },
      createElement("strong", `${prefix}#${repeat} ${outcome}: `),
      renderText(reasons.join("; ")),
    ),
  );
}

function renderTrialBadge({ run, repeat, outcome, steps, tokens, cost, seconds }) {
  const details = [outcome];
  if (run) {
    details.push(
      formatCount(steps, "step"),
      formatCount(tokens, "token"),
      `cost ${formatCost(cost)}`,
      formatDuration(seconds),
    );
  }
  const attributes = {
    href: run && buildRunLink(run),
    "data-status": outcome,
    "aria-label": `Trial ${repeat}: ${outcome}`,
    title: details.join(" · "),
  };
  return createElement("a.badge", attributes, `${OUTCOME_SYMBOLS[outcome] ?? "!"} ${repeat}`);
}

function renderTaskRow(task) {
  return createElement(
    "div.item.task",
    createElement(
      "header",
      createElement("strong", renderText(task.id)),
      createElement("span.muted", formatScore(task)),
    ),
    createElement("div.trials", task.trials.map(renderTrialBadge)),
    createElement("p.prompt.muted", renderText(task.prompt)),
    renderFailureReasons(task),
  );
}

function renderEvalReport({ id, agent, model, started, summary, tasks, state }, limit, showMoreButton) {
  const repeatCount = Object.keys(summary.pass_k).length;
  const failedTasks = tasks.filter((task) => getFailedTrials(task).length > 0);
  const otherTasks = tasks.filter((task) => getFailedTrials(task).length === 0);
  const metrics = createMetricList([
    ["Pass rate, 95% interval", renderPassRate(summary)],
    repeatCount > 1 && [`pass^${repeatCount}`, formatPercent(summary.pass_k[repeatCount])],
    ["Steps", formatInteger(summary.steps)],
    ["Tokens", formatCompact(summary.tokens)],
    ["Cost", formatCost(summary.cost)],
    ["Active time", formatDuration(summary.seconds)],
  ]);
  const badges = getOutcomeCounts(summary).map(([outcome, count]) =>
    createBadge(outcome, `${formatInteger(count)} ${outcome}`),
  );
  return [
    createElement(
      "div",
      createElement("div.title", createElement("h1", renderText(id)), renderStateBadge(state)),
      createElement("p.muted", renderText(`${agent} · ${model} · ${formatDateTime(started)}`)),
    ),
    state === "interrupted" &&
      createElement(
        "p.notice",
        { "data-tone": "wait", role: "status" },
        `No process is running this eval, and it has ${formatCount(summary.counts.unfinished, "unfinished trial")}. `,
        "To continue it, run it again with the same id.",
      ),
    createElement("div.card.totals.stack", metrics, renderMeter(summary), createElement("div.toolbar", badges)),
    createElement("div.card.list", [...failedTasks, ...otherTasks].slice(0, limit).map(renderTaskRow)),
    tasks.length > limit && showMoreButton,
  ];
}

function renderEvalOption({ id, started }) {
  return createElement("option", { value: id }, `${id} · ${formatDateTime(started)}`);
}

export function mountEvalView(main, { id }, signal) {
  const baselineSelect = createSelect("before", "Compare with", [["", "Compare with…"]]);
  baselineSelect.onchange = () => navigate({ view: "comparison", before: baselineSelect.value, id });
  fetchJson("evals", { limit: MAX_COMPARISON_CHOICES }, signal).then(
    (reports) => baselineSelect.append(...reports.filter((report) => report.id !== id).map(renderEvalOption)),
    () => {}, // The view's own request reports the error.
  );
  const header = createElement("div.toolbar.spread", renderBackLink(), baselineSelect);
  mountWatchedPage(main, signal, { path: "eval", parameters: { id }, header, renderContent: renderEvalReport });
}

function renderTaskChange({ id, prompt, change, before, after }) {
  return createElement(
    "div.item.task",
    createElement("header", createElement("strong", renderText(id)), createBadge(change)),
    createElement("span.trials.number", `${formatScore(before)} → ${formatScore(after)}`),
    createElement("p.prompt.muted", renderText(prompt)),
    change === "better" && renderFailureReasons(before, "Before, "),
    change === "worse" && renderFailureReasons(after, "After, "),
  );
}

function renderComparedEval(label, id, started) {
  const link = createElement("a", { href: buildEvalLink(id) }, renderText(id));
  return [label, [link, " ", createElement("span.muted", formatDateTime(started))]];
}

function getVerdict(difference) {
  if (difference === 0) return "No change";
  return difference < 0 ? "Regression" : "Improvement";
}

function renderComparison(comparison, limit, showMoreButton) {
  const { before, after, difference, better, worse, p_value: pValue, tasks } = comparison;
  const sign = difference < 0 ? "" : "+";
  const metrics = createMetricList([
    ["Pass rate", `${sign}${(100 * difference).toFixed(1)} points`],
    ["Better", formatInteger(better)],
    ["Worse", formatInteger(worse)],
    ["Sign test", pValue < 0.001 ? "p < 0.001" : `p = ${Number(pValue.toPrecision(2))}`],
  ]);
  return [
    createElement("h1", getVerdict(difference)),
    difference !== 0 &&
      pValue >= SIGNIFICANCE_LEVEL &&
      createElement("p.muted", "The sign test does not rule out that this difference is due to chance."),
    createMetricList([
      renderComparedEval("Before", before, comparison.before_started),
      renderComparedEval("After", after, comparison.after_started),
    ]),
    createElement("div.card.totals", metrics),
    createElement("div.card.list", tasks.slice(0, limit).map(renderTaskChange)),
    tasks.length > limit && showMoreButton,
  ];
}

export function mountComparisonView(main, { before, id }, signal) {
  const header = createElement("div.toolbar.spread", renderBackLink());
  mountWatchedPage(main, signal, {
    path: "comparison",
    parameters: { before, id },
    header,
    renderContent: renderComparison,
  });
}
