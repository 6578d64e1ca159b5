// Charts of a run's context size, cache hits, cost and latency, by step. Those of a workflow or a script are by call.

import { renderChart } from "./chart.js";
import { createElement } from "./dom.js";
import { formatCompact, formatCost, formatDuration, formatPercent } from "./format.js";
import { buildRunLink } from "./route.js";
import { getRowSeconds, getRowTitle } from "./rows.js";

function buildPoint(row) {
  const ownCost = row.ownCost ?? 0;
  return {
    label: getRowTitle(row),
    href: buildRunLink(row.run.id, { at: row.key }),
    isAnswered: Boolean(row.entry.stop),
    seconds: getRowSeconds(row),
    ownCost,
    subagentCost: row.cost == null ? 0 : row.cost - ownCost,
    inputTokens: row.entry.usage.input_tokens ?? 0,
    cachedTokens: row.entry.usage.cache_read_tokens ?? 0,
  };
}

function renderCostChart(run, points) {
  const ownSeries = { name: "own", color: "model", getValue: (point) => point.ownCost };
  const subagentSeries = { name: "sub-agents", color: "agent", getValue: (point) => point.subagentCost };
  const hasSubagentCost = points.some((point) => point.subagentCost > 0);
  return renderChart({
    title: run.cost == null ? "Cost, as far as it is known" : `Cost, ${formatCost(run.cost)} in total`,
    points,
    formatValue: formatCost,
    emptyText: run.cost == null ? "The model's price is unknown." : "Nothing was spent.",
    series: [!run.is_program && ownSeries, (run.is_program || hasSubagentCost) && subagentSeries].filter(Boolean),
  });
}

function renderTimeChart(title, points) {
  const series = [{ color: "tool", getValue: (point) => point.seconds }];
  return renderChart({ title, points, formatValue: formatDuration, series });
}

function renderStepCharts(run, points) {
  const answeredPoints = points.filter((point) => point.isAnswered);
  return [
    renderChart({
      title: "Context size, in tokens",
      points: answeredPoints,
      formatValue: formatCompact,
      emptyText: "No tokens were reported.",
      series: [
        { name: "cached", color: "soft", getValue: (point) => point.cachedTokens },
        { name: "new", color: "model", getValue: (point) => point.inputTokens - point.cachedTokens },
      ],
    }),
    renderChart({
      title: "Cache hits",
      points: answeredPoints,
      maxValue: 1,
      formatValue: formatPercent,
      emptyText: "No cache hits were reported.",
      series: [{ color: "soft", getValue: (point) => point.cachedTokens / (point.inputTokens || 1) }],
    }),
    renderCostChart(run, points),
    renderTimeChart("Time to reply, with retries", answeredPoints),
  ];
}

export function renderPlots(run, rows) {
  const ownRows = rows.filter((row) => row.depth === 0 && (run.is_program ? row.call : row.kind === "step"));
  const points = ownRows.map(buildPoint);
  const charts = run.is_program
    ? [renderCostChart(run, points), renderTimeChart("Duration", points)]
    : renderStepCharts(run, points);
  const hasSubagents = !run.is_program && rows.some((row) => row.depth > 0);
  return createElement(
    "div.page",
    createElement("div.charts", charts),
    hasSubagents && createElement("p.muted", "Only the cost includes sub-agents. Each has plots on its own page."),
  );
}
