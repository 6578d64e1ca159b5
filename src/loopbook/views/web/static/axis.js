// The time axis of the waterfall.

const LONG_GAP_SECONDS = 5;
const IDLE_SPAN_TYPES = ["decision", "deferred"];

/** A wait counts only at its endpoints. So does a sub-agent's call, because the sub-agent's own rows cover the rest. */
function getBusyIntervals(row) {
  return row.spans.flatMap((span) => {
    const start = span.start;
    const end = span.end ?? start;
    if (row.kind === "agent" || IDLE_SPAN_TYPES.includes(span.type)) {
      return [
        { start, end: start },
        { start: end, end },
      ];
    }
    return [{ start, end }];
  });
}

/** Build an axis that maps a time to a percentage of the width. Long gaps, such as approval waits, are collapsed. */
export function buildAxis(rows) {
  const intervals = rows.flatMap(getBusyIntervals).sort((first, second) => first.start - second.start);
  const start = intervals[0]?.start ?? 0;
  const gaps = [];
  let end = start;
  for (const interval of intervals) {
    if (interval.start > end) gaps.push({ start: end, end: interval.start, seconds: interval.start - end });
    end = Math.max(end, interval.end);
  }
  const busySeconds = gaps.reduce((remaining, gap) => remaining - gap.seconds, end - start);
  const collapsedGaps = gaps.filter((gap) => gap.seconds > Math.max(LONG_GAP_SECONDS, busySeconds / 4));
  const collapsedSeconds = Math.max(busySeconds / Math.max(8, 2 * collapsedGaps.length), 0.001);

  function getOffset(time) {
    let offset = time - start;
    for (const gap of collapsedGaps) {
      if (time < gap.end) break;
      offset -= gap.seconds - collapsedSeconds;
    }
    return offset;
  }

  const totalOffset = getOffset(end) || 1;
  return { start, end, collapsedGaps, getPercent: (time) => (100 * getOffset(time)) / totalOffset };
}
