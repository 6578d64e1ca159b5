// Formatting of numbers and times. A timestamp is in seconds since the Unix epoch.

const COMPACT_FORMAT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const DATE_TIME_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function formatInteger(number) {
  return number.toLocaleString("en");
}

export function formatCompact(number) {
  return COMPACT_FORMAT.format(number).replace("K", "k");
}

export function formatCount(count, noun) {
  return `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatPercent(rate) {
  if (rate > 0 && rate < 0.01) return "<1%";
  if (rate > 0.99 && rate < 1) return ">99%";
  return `${Math.round(100 * rate)}%`;
}

export function formatRatio(part, total) {
  return total ? formatPercent(part / total) : "–";
}

/** The server omits token counts that are zero. */
export function getTotalTokens(usage) {
  return (usage.input_tokens ?? 0) + (usage.output_tokens ?? 0);
}

export function formatTokenUsage(usage) {
  return `${formatCompact(usage.input_tokens ?? 0)} in, ${formatCompact(usage.output_tokens ?? 0)} out`;
}

export function formatDateTime(timestamp) {
  return DATE_TIME_FORMAT.format(1000 * timestamp);
}

export function formatDuration(seconds) {
  if (seconds == null) return "–";
  if (seconds < 1) return `${Math.round(1000 * seconds)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function formatCost(cost) {
  if (cost == null) return "unknown";
  if (cost >= 1 || cost === 0) return cost.toLocaleString("en", { style: "currency", currency: "USD" });
  return cost >= 0.0001 ? `$${cost.toFixed(4)}` : "<$0.0001";
}

export function formatAge(timestamp) {
  const minutes = Math.floor((Date.now() / 1000 - timestamp) / 60);
  const hours = Math.floor(minutes / 60);
  const days = Math.floor(hours / 24);
  if (minutes < 1) return "just now";
  if (hours < 1) return `${minutes} min ago`;
  if (days < 1) return `${hours} h ago`;
  if (days < 14) return `${days} d ago`;
  return new Date(1000 * timestamp).toLocaleDateString();
}
