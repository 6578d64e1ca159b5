// A miniature of the whole waterfall, for a run whose rows do not fit. A frame marks the rows that are visible.

import { buildAxis } from "./axis.js";
import { createElement, setChildren } from "./dom.js";
import { formatDuration } from "./format.js";

function createSvgElement(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** Draw each span as a line, in a square of 100 units. All spans of one color are one path. */
function renderPaths(rows, axis) {
  const lines = rows.flatMap((row, index) =>
    row.spans.map(({ start, end, failed, type }) => ({
      kind: failed ? "failed" : type === "work" ? row.kind : "wait",
      path: `M${axis.getPercent(start)} ${(100 * (index + 0.5)) / rows.length}H${axis.getPercent(end ?? start)}`,
    })),
  );
  return [...Map.groupBy(lines, ({ kind }) => kind)].map(([kind, group]) =>
    createSvgElement("path", { "data-kind": kind, d: group.map(({ path }) => path).join("") }),
  );
}

/** `onSelect` receives the row at the time that was clicked. */
export function createOverview(onSelect) {
  const drawing = createSvgElement("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" });
  const frame = createElement("i.frame");
  const label = createElement("span.muted");
  const plot = createElement("div.plot", { onclick: handleClick }, drawing, frame);
  const element = createElement("div.overview", label, plot);
  let rows;
  let axis;

  function handleClick({ clientX }) {
    const { left, width } = plot.getBoundingClientRect();
    const percent = (100 * (clientX - left)) / width;
    onSelect(rows.find(({ spans }) => spans.length && axis.getPercent(spans[0].start) >= percent) ?? rows.at(-1));
  }

  function update(allRows, visibleAxis) {
    if (allRows !== rows) {
      rows = allRows;
      axis = buildAxis(rows);
      setChildren(drawing, renderPaths(rows, axis));
      setChildren(label, `Whole run: ${formatDuration(axis.end - axis.start)}`);
    }
    const left = axis.getPercent(visibleAxis.start);
    frame.style.left = `${left}%`;
    frame.style.width = `${axis.getPercent(visibleAxis.end) - left}%`;
  }

  return { element, update };
}
