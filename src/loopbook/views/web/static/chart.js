// A bar chart. With more points than bars, each bar shows the maximum of its bucket, so that no spike is lost.

import { createElement, setChildren } from "./dom.js";

const MAX_BARS = 120;

function roundUpScale(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((factor) => power * factor >= value);
}

function selectBucketMaxima(points, bucketSize, getHeight) {
  const maxima = [];
  for (let start = 0; start < points.length; start += bucketSize) {
    const bucket = points.slice(start, start + bucketSize);
    maxima.push(bucket.reduce((highest, point) => (getHeight(point) > getHeight(highest) ? point : highest)));
  }
  return maxima;
}

/** `series` is a list of {name, color, getValue(point)}, which are stacked. A point has a `label` and may have an `href`. */
export function renderChart({ title, points, series, formatValue, maxValue, emptyText = "None." }) {
  const getHeight = (point) => series.reduce((sum, { getValue }) => sum + (getValue(point) ?? 0), 0);
  const bucketSize = Math.ceil(points.length / MAX_BARS);
  const barPoints = selectBucketMaxima(points, bucketSize, getHeight);
  const maxHeight = Math.max(0, ...barPoints.map(getHeight));
  if (!maxHeight) {
    return createElement(
      "figure.chart.card",
      createElement("figcaption", createElement("strong", title)),
      createElement("p.none", emptyText),
    );
  }

  const scale = maxValue ?? roundUpScale(maxHeight);
  const defaultReadout = bucketSize > 1 ? `Each bar is the highest of ${bucketSize}` : "";
  const readout = createElement("span.readout", defaultReadout);

  function renderBar(point) {
    const values = series.map(({ name = "", getValue }) => `${formatValue(getValue(point))} ${name}`.trim());
    const description = `${point.label}: ${values.join(", ")}`;
    const segments = series.map(({ color, getValue }) => {
      const height = `${(100 * (getValue(point) ?? 0)) / scale}%`;
      return createElement("i", { "data-color": color, style: { height } });
    });
    const attributes = {
      href: point.href,
      tabindex: -1,
      "aria-label": description,
      onpointerenter: () => setChildren(readout, description),
      onpointerleave: () => setChildren(readout, defaultReadout),
    };
    return createElement("a", attributes, segments);
  }

  const legend = series.map(({ name, color }) =>
    createElement("span.key", createElement("i", { "data-color": color }), name),
  );
  const ticks = [scale, scale / 2, 0].map((value) => createElement("span", formatValue(value)));
  return createElement(
    "figure.chart.card",
    createElement("figcaption", createElement("strong", title), series.length > 1 && legend),
    createElement("div.scale", ticks),
    createElement("div.bars", barPoints.map(renderBar)),
    createElement(
      "div.axis",
      createElement("span", points[0].label),
      readout,
      createElement("span", points.at(-1).label),
    ),
  );
}
