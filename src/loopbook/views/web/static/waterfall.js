// The waterfall chart. Only the visible rows are rendered, and the time axis is fitted to them.

import { buildAxis } from "./axis.js";
import { createElement, setChildren } from "./dom.js";
import { formatCost, formatDuration } from "./format.js";
import { createOverview } from "./overview.js";
import { getRowSeconds, getRowTitle } from "./rows.js";
import { renderText } from "./text.js";

const ROW_HEIGHT_PX = 26;
const MAX_UNSCROLLED_ROWS = 30; // on a narrow screen
const WAIT_LABELS = { backoff: "backoff", decision: "decision", deferred: "deferred" };

/** Return whether the waterfall shows `row`. */
export function isTimedRow(row) {
  return Boolean(row.call) || row.kind === "step" || row.kind === "compaction";
}

function getBarStyle(axis, { start, end }) {
  const left = axis.getPercent(start);
  return { left: `${left}%`, width: `${axis.getPercent(end ?? start) - left}%` };
}

function renderBar(span, axis) {
  const label = WAIT_LABELS[span.type];
  const attributes = {
    "data-type": span.type,
    "data-failed": span.failed,
    title: label && `${label}, ${formatDuration(span.end && span.end - span.start)}`,
    style: getBarStyle(axis, span),
  };
  return createElement("i.bar", attributes, label && createElement("span", label));
}

/** A short bar has no room for its label, so the legend names the kinds of wait in `rows`. */
function renderLegend(rows) {
  const types = new Set(rows.flatMap(({ spans }) => spans.map(({ type }) => type)));
  return Object.entries(WAIT_LABELS).map(
    ([type, label]) => types.has(type) && createElement("span.key", createElement("i", { "data-type": type }), label),
  );
}

export function createWaterfall(onSelect) {
  const overview = createOverview((row) => onSelect(row.key));
  const ruler = createElement("div.ruler");
  const legend = createElement("div.legend");
  const lanes = createElement("div.lanes");
  const scroller = createElement("div.scroller", { onscroll: renderVisibleRows }, lanes);
  const element = createElement(
    "aside.waterfall",
    { "aria-label": "Waterfall" },
    overview.element,
    ruler,
    scroller,
    legend,
  );
  let rows = [];
  let origin;
  let hasCost = false;
  let selectedKey;

  function renderLane(row, index, axis) {
    const seconds = getRowSeconds(row);
    const attributes = {
      "data-key": row.key,
      "data-kind": row.kind,
      "aria-current": row.key === selectedKey && "true",
      style: { top: `${index * ROW_HEIGHT_PX}px`, "--indent": row.indent },
      onclick: () => onSelect(row.key),
    };
    const gaps = axis.collapsedGaps.map((gap) =>
      createElement("i.gap", { title: `${formatDuration(gap.seconds)} idle`, style: getBarStyle(axis, gap) }),
    );
    const bars = row.spans.map((span) => renderBar(span, axis));
    return createElement(
      "div.lane",
      attributes,
      createElement("span.name", { title: getRowTitle(row) }, createElement("i.dot"), renderText(getRowTitle(row))),
      createElement("span.track", gaps, bars),
      createElement("span.time", seconds != null && formatDuration(seconds)),
      hasCost && createElement("span.cost", row.cost !== undefined && row.cost !== 0 && formatCost(row.cost)),
    );
  }

  function renderTick(time) {
    return createElement("span", formatDuration(Math.max(0, time - (origin ?? time))));
  }

  function renderVisibleRows() {
    const firstIndex = Math.floor(scroller.scrollTop / ROW_HEIGHT_PX);
    const visibleRows = rows.slice(firstIndex, firstIndex + Math.ceil(scroller.clientHeight / ROW_HEIGHT_PX) + 1);
    const axis = buildAxis(visibleRows);
    setChildren(
      lanes,
      visibleRows.map((row, offset) => renderLane(row, firstIndex + offset, axis)),
    );
    setChildren(
      ruler,
      createElement("strong", "Waterfall"),
      visibleRows.length > 0 && createElement("span", renderTick(axis.start), renderTick(axis.end)),
    );
    overview.element.hidden = visibleRows.length === 0 || scroller.scrollHeight <= scroller.clientHeight;
    if (!overview.element.hidden) overview.update(rows, axis);
  }

  function update(allRows) {
    const wasAtEnd =
      scroller.scrollTop > 0 && scroller.scrollTop + scroller.clientHeight >= scroller.scrollHeight - ROW_HEIGHT_PX;
    rows = allRows.filter(isTimedRow);
    origin = rows.find(({ spans }) => spans.length > 0)?.spans[0].start;
    setChildren(legend, renderLegend(rows));
    hasCost = rows.some((row) => row.cost > 0);
    element.classList.toggle("has-cost", hasCost);
    element.classList.toggle("long", rows.length > MAX_UNSCROLLED_ROWS);
    lanes.style.height = `${rows.length * ROW_HEIGHT_PX}px`;
    if (wasAtEnd) scroller.scrollTop = scroller.scrollHeight;
    renderVisibleRows();
  }

  function selectRow(key) {
    selectedKey = key;
    const top = ROW_HEIGHT_PX * rows.findIndex((row) => row.key === key);
    const isOutOfView = top < scroller.scrollTop || top + ROW_HEIGHT_PX > scroller.scrollTop + scroller.clientHeight;
    if (top >= 0 && isOutOfView) scroller.scrollTop = top - scroller.clientHeight / 2;
    renderVisibleRows();
  }

  new ResizeObserver(renderVisibleRows).observe(scroller);
  return { element, update, selectRow };
}
