// Cost and errors by day, agent, model and tool.

import { watchResource } from "./api.js";
import { renderChart } from "./chart.js";
import {
  createElement,
  createEmptyState,
  createErrorMessage,
  createMetricList,
  createTable,
  setChildren,
} from "./dom.js";
import { bindFilterForm, createAgentSelect, createMetadataInput, createPeriodControls } from "./filters.js";
import { formatCompact, formatCost, formatDuration, formatInteger, formatRatio, getTotalTokens } from "./format.js";
import { renderText } from "./text.js";

const SPENDING_COLUMNS = [
  ["Tokens", ({ usage }) => formatCompact(getTotalTokens(usage))],
  ["Cached", ({ usage }) => formatRatio(usage.cache_read_tokens ?? 0, usage.input_tokens)],
  ["Cost", (group) => formatPartialCost(group.known_cost, group.unpriced)],
];
const DAY_COLUMNS = [
  ["Requests", ({ requests }) => formatInteger(requests.count)],
  ["Request errors", ({ requests }) => formatErrors(requests)],
  ["Calls", ({ calls }) => formatInteger(calls.count)],
  ["Call errors", ({ calls }) => formatErrors(calls)],
  ...SPENDING_COLUMNS,
];

function formatPartialCost(knownCost, unpricedCount) {
  if (!unpricedCount) return formatCost(knownCost);
  return knownCost ? `at least ${formatCost(knownCost)}` : "unknown";
}

function formatErrors({ errors, count }) {
  return errors ? `${formatInteger(errors)} (${formatRatio(errors, count)})` : "0";
}

/** `field` is "requests" or "calls". */
function buildOutcomeColumns(heading, field) {
  return [
    [heading, (group) => formatInteger(group[field].count)],
    ["Errors", (group) => formatErrors(group[field])],
    ...["p50", "p95", "p99"].map((percentile) => [percentile, (group) => formatDuration(group[field][percentile])]),
  ];
}

function renderGroupTable(title, groups, columns) {
  if (!groups.length) return null;
  const nameColumn = [title, (group) => createElement("strong", renderText(group.name))];
  const runsColumn = ["Runs", (group) => formatInteger(group.runs)];
  const numberColumns = [runsColumn, ...columns].map((column) => [...column, "number"]);
  return createElement("div.card", createTable([nameColumn, ...numberColumns], groups));
}

function renderTotals(groups) {
  const sumValues = (getValue) => groups.reduce((total, group) => total + (getValue(group) ?? 0), 0);
  const knownCost = sumValues((group) => group.known_cost);
  const unpricedCount = sumValues((group) => group.unpriced);
  const cachedTokens = sumValues((group) => group.usage.cache_read_tokens);
  const inputTokens = sumValues((group) => group.usage.input_tokens);
  return createMetricList([
    ["Cost", formatPartialCost(knownCost, unpricedCount)],
    ["Tokens", formatCompact(sumValues((group) => getTotalTokens(group.usage)))],
    ["Cached", formatRatio(cachedTokens, inputTokens)],
    ["Requests", formatInteger(sumValues((group) => group.requests.count))],
    ["Tool calls", formatInteger(sumValues((group) => group.calls.count))],
    ["Errors", formatInteger(sumValues((group) => group.requests.errors + group.calls.errors))],
  ]);
}

function renderStats({ day: dayGroups, days, agent: agentGroups, model: modelGroups, tool: toolGroups }) {
  if (!dayGroups.length) return createEmptyState("Nothing ran in this period");
  const points = days.map((label) => ({ label, ...dayGroups.find((group) => group.name === label) }));
  const costChart = renderChart({
    title: "Known cost by day",
    points,
    formatValue: formatCost,
    series: [{ color: "model", getValue: (point) => point.known_cost ?? 0 }],
  });
  const errorChart = renderChart({
    title: "Errors by day",
    points,
    formatValue: formatCompact,
    series: [
      { name: "requests", color: "bad", getValue: (point) => point.requests?.errors ?? 0 },
      { name: "calls", color: "wait", getValue: (point) => point.calls?.errors ?? 0 },
    ],
  });
  const requestColumns = [...buildOutcomeColumns("Requests", "requests"), ...SPENDING_COLUMNS];
  return [
    createElement("div.card.totals", renderTotals(dayGroups)),
    createElement("div.charts", costChart, errorChart),
    renderGroupTable("Day", dayGroups.toReversed(), DAY_COLUMNS),
    renderGroupTable("Agent", agentGroups, requestColumns),
    renderGroupTable("Model", modelGroups, requestColumns),
    renderGroupTable("Tool", toolGroups, buildOutcomeColumns("Calls", "calls")),
  ];
}

export function mountStatsView(main, route, viewSignal) {
  const body = createElement("div.stack");
  const form = createElement(
    "form.toolbar",
    createElement("h1.grow", "Stats"),
    createAgentSelect(route.agent, viewSignal),
    createMetadataInput(route.metadata),
    createPeriodControls({ days: "14", ...route }),
  );
  setChildren(main, createElement("div.page", form, body));
  bindFilterForm(form, "stats", viewSignal, (filters, signal) =>
    watchResource(
      "stats",
      filters,
      signal,
      (stats) => setChildren(body, renderStats(stats)),
      (error) => setChildren(body, createErrorMessage(error)),
    ),
  );
}
