// The list of runs. With a search text or a search filter, it lists hits instead.

import { fetchJson, watchResource } from "./api.js";
import {
  createBadge,
  createButton,
  createElement,
  createEmptyState,
  createErrorMessage,
  createRelativeTime,
  setChildren,
  setChildrenKeepingFocus,
} from "./dom.js";
import {
  bindFilterForm,
  createAgentSelect,
  createCheckbox,
  createMetadataInput,
  createPeriodControls,
  createSelect,
} from "./filters.js";
import { formatCompact, formatCost, formatDuration, formatInteger, getTotalTokens } from "./format.js";
import { buildRunLink } from "./route.js";
import { renderText } from "./text.js";

const PAGE_SIZE = 50;
const SLOW_SEARCH_MS = 600;
// Each column is [heading, the value of `sort` if it is sortable].
const NUMBER_COLUMNS = [["Steps"], ["Tokens"], ["Duration", "duration"], ["Cost", "cost"], ["Started", "started"]];
const STATUSES = ["running", "waiting", "done", "failed", "stopped", "interrupted", "cancelled", "queued"];
const ROLE_CHOICES = [
  ["user", "Prompts"],
  ["assistant", "Replies"],
  ["reasoning", "Reasoning"],
  ["call", "Arguments"],
  ["tool", "Results"],
];

function renderRunRow({ id, agent, status, prompt, steps, usage, cost, started, updated, metadata }) {
  const metadataText = Object.entries(metadata)
    .map((entry) => entry.join("="))
    .join(", ");
  return createElement(
    "a.item.row.run-row",
    { href: buildRunLink(id), "data-focusable": true },
    createBadge(status),
    createElement("span", createElement("strong", renderText(agent)), createElement("span.id", renderText(id))),
    createElement(
      "span.prompt",
      renderText(prompt),
      metadataText && createElement("span.id", renderText(metadataText)),
    ),
    createElement("span.number", formatInteger(steps)),
    createElement("span.number", formatCompact(getTotalTokens(usage))),
    createElement("span.number.duration", formatDuration(Math.max(0, updated - started))),
    createElement("span.number.cost", formatCost(cost)),
    createRelativeTime(started),
  );
}

/** `highlights` are [start, end] offsets in code points. */
function renderSnippet(snippet, highlights) {
  const codePoints = [...snippet];
  const boundaries = [0, ...highlights.flat(), codePoints.length];
  return boundaries.slice(1).map((end, index) => {
    const isMatch = index % 2 === 1;
    return createElement(isMatch ? "mark" : "span", renderText(codePoints.slice(boundaries[index], end).join("")));
  });
}

/** The search ignores accents, so the link has the text that matched and not the text that was typed. */
function getMatchedText(snippet, highlights) {
  const codePoints = [...snippet];
  const matches = highlights.map(([start, end]) => codePoints.slice(start, end).join(""));
  return [...new Map(matches.map((match) => [match.toLowerCase(), match])).values()].join(" ");
}

function renderHitRow({ run_id: runId, agent, step, role, tool, is_error: isError, at, snippet, highlights }) {
  const header = createElement(
    "header",
    createElement("strong", renderText(agent)),
    createElement("span.id", renderText(runId)),
    createElement("span.muted", `step ${step} · `, role, tool && [" ", renderText(tool)]),
    isError && createBadge("failed", "error"),
    createRelativeTime(at),
  );
  const link = buildRunLink(runId, { at: String(step), role, tool, time: at, q: getMatchedText(snippet, highlights) });
  return createElement(
    "a.item.hit",
    { href: link, "data-focusable": true },
    header,
    createElement("p", renderSnippet(snippet, highlights)),
  );
}

/** Render a list of runs. With `onSort(column, order)`, its headings are buttons. */
export function renderRunTable(runs, { sort, order } = {}, onSort = null) {
  function renderHeading([heading, column]) {
    if (!column || !onSort) return createElement("span.number", heading);
    const isActive = column === (sort || "started");
    const isAscending = isActive && order === "asc";
    const button = createButton(
      [heading, isActive && createElement("span", { "aria-hidden": "true" }, isAscending ? " ↑" : " ↓")],
      () => onSort(column, isActive && !isAscending ? "asc" : ""),
      { "aria-pressed": String(isActive), title: `Sort by ${heading.toLowerCase()}` },
    );
    return createElement("span.sortable", button);
  }

  const textHeadings = ["Status", "Run", "Prompt"].map((heading) => createElement("span", heading));
  const header = createElement("div.item.row.run-row.headings", textHeadings, NUMBER_COLUMNS.map(renderHeading));
  return createElement("div.card.list", header, runs.map(renderRunRow));
}

function renderRunList(runs, { sort, order, limit, ...filters }, onSort) {
  if (runs.length) return renderRunTable(runs, { sort, order }, onSort);
  return Object.values(filters).some(Boolean)
    ? createEmptyState("No run matches")
    : createEmptyState("No runs yet", "Start one, and it appears here.");
}

function renderHitList(hits, idMatches) {
  if (!hits.length && !idMatches.length) return createEmptyState("Nothing found");
  return [
    idMatches.length > 0 && [
      createElement("p.muted", "Runs whose id starts with this text"),
      renderRunTable(idMatches),
    ],
    hits.length > 0 && [
      !hits[0].exact && createElement("p.muted", "No exact match. These results contain all of the words."),
      createElement("div.card.list", hits.map(renderHitRow)),
    ],
  ];
}

function renderFilterForm(route, signal) {
  return createElement(
    "form.toolbar.filters",
    createElement("input", {
      type: "search",
      name: "q",
      value: route.q,
      placeholder: "Search text, or the start of a run id",
      "aria-label": "Search",
    }),
    createAgentSelect(route.agent, signal),
    createMetadataInput(route.metadata),
    createSelect("status", "Status", [["", "Any status"], ...STATUSES.map((status) => [status])], route.status),
    createPeriodControls(route, [["", "Any time"]]),
    createSelect("role", "Part", [["", "Any part"], ...ROLE_CHOICES], route.role),
    createElement("input", { name: "tool", value: route.tool, size: 9, placeholder: "Tool", "aria-label": "Tool" }),
    createCheckbox("errors", "Errors", route.errors),
    ["sort", "order"].map((name) => createElement("input", { type: "hidden", name, value: route[name] })),
  );
}

export function mountRunsView(main, route, viewSignal) {
  const results = createElement("div.stack");
  const form = renderFilterForm(route, viewSignal);

  function showResults(content, count, limit) {
    const showMoreButton = count === limit && createButton("Show more", () => reload({ limit: 2 * limit }));
    setChildrenKeepingFocus(results, content, showMoreButton);
  }

  function showNotice(notice, signal) {
    if (!signal.aborted) setChildren(results, notice);
  }

  function sortRuns(sort, order) {
    form.elements.sort.value = sort;
    form.elements.order.value = order;
    reload();
  }

  async function searchJournal(filters, signal) {
    const slowSearchTimer = setTimeout(
      () => showNotice(createEmptyState("Searching…", "The first search indexes new events."), signal),
      SLOW_SEARCH_MS,
    );
    try {
      const [hits, idMatches] = await Promise.all([
        fetchJson("search", filters, signal),
        fetchJson("runs_with_prefix", { q: filters.q }, signal),
      ]);
      showResults(renderHitList(hits, idMatches), hits.length, filters.limit);
    } catch (error) {
      showNotice(createErrorMessage(error), signal);
    } finally {
      clearTimeout(slowSearchTimer);
    }
  }

  function loadResults(formFilters, signal) {
    const filters = { ...formFilters, limit: Number(formFilters.limit) || PAGE_SIZE };
    if (filters.q.trim() || filters.tool || filters.role || filters.errors) {
      searchJournal(filters, signal);
      return;
    }
    watchResource(
      "runs",
      filters,
      signal,
      (runs) => showResults(renderRunList(runs, filters, sortRuns), runs.length, filters.limit),
      (error) => showNotice(createErrorMessage(error), signal),
    );
  }

  setChildren(main, createElement("div.page", form, results));
  const reload = bindFilterForm(form, "runs", viewSignal, loadResults, { limit: route.limit });
}
