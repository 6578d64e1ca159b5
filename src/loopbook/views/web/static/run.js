// The view of one run, shared by the served page and an exported file.

import { createBadge, createElement, createMetricList, setChildren } from "./dom.js";
import { formatCost, formatDateTime, formatDuration, formatInteger, formatRatio, formatTokenUsage } from "./format.js";
import { bindKeys } from "./keys.js";
import { findMatch } from "./matches.js";
import { createPendingList } from "./pending.js";
import { renderPlots } from "./plots.js";
import { listRequests, renderRequestView } from "./requests.js";
import { buildRunLink, navigate, updateRoute } from "./route.js";
import { buildRows } from "./rows.js";
import { renderText } from "./text.js";
import { createTranscript } from "./transcript.js";
import { createWaterfall, isTimedRow } from "./waterfall.js";

const TAB_LABELS = { transcript: "Transcript", requests: "Requests", plots: "Plots" };
const NO_SEARCH_PARAMETERS = { q: null, role: null, tool: null, time: null };
const AUTOSCROLL_MARGIN_PX = 20;

function renderRelatedRun(label, runId) {
  return (
    runId && createElement("span.muted", label, createElement("a", { href: buildRunLink(runId) }, renderText(runId)))
  );
}

function renderRunSummary(run) {
  const callCount = run.entries.find((entry) => entry.is_program)?.calls.length ?? 0;
  return [
    createElement(
      "div.title",
      createElement("h1", renderText(run.agent)),
      createBadge(run.status),
      createElement("span.mono.muted", renderText(run.id)),
      renderRelatedRun("called by ", run.parent),
      renderRelatedRun("forked from ", run.forked_from),
    ),
    run.reason && createElement("p.reason", renderText(run.reason)),
    createMetricList([
      ["Started", formatDateTime(run.started)],
      ["Active time", formatDuration(run.seconds)],
      run.is_program ? ["Calls", formatInteger(callCount)] : ["Steps", formatInteger(run.steps)],
      ["Tokens", formatTokenUsage(run.usage)],
      ["Cached", formatRatio(run.usage.cache_read_tokens ?? 0, run.usage.input_tokens)],
      ["Cost", formatCost(run.cost)],
    ]),
  ];
}

function hasError(row) {
  return row.call?.is_error || row.spans.some((span) => span.failed);
}

/**
 * Create a view that fills `main` on its first `update`.
 * `source` has the functions of `RUN_LOADERS`, and optionally `readOnly`, `actions`, `outcomes`, `onUpdate` and
 * `renderRowActions`.
 */
export function createRunView(main, initialRoute, signal, source) {
  const summary = createElement("div.run-summary");
  const tabBar = createElement("nav.tabs");
  const totalCost = createElement("span.total-cost", { title: "Cost" });
  const tabPanel = createElement("div.tab-panel");
  const endMarker = createElement("div.end");
  const transcript = createTranscript(source, (key) => selectRow(key), signal);
  const waterfall = createWaterfall((key) => selectRow(key, "start"));
  const pendingList = createPendingList(signal, source.readOnly);
  const transcriptPane = createElement("div.pane", transcript.element, pendingList.element, source.outcomes, endMarker);
  const transcriptPanel = createElement("div.split", transcriptPane, waterfall.element);
  let route = initialRoute;
  let run;
  let rows;
  let selectedKey;
  let isFollowing = false; // whether the view stays at the end of the transcript as that grows

  function selectRow(key, scrollAlignment) {
    updateRoute({ ...NO_SEARCH_PARAMETERS, at: key });
    showRow(key, scrollAlignment);
  }

  function showRow(key, scrollAlignment) {
    const index = rows.findIndex((row) => row.key === key);
    if (index < 0) return;
    selectedKey = key;
    if (scrollAlignment) isFollowing = false;
    waterfall.selectRow(key);
    transcript.selectRow(index, scrollAlignment);
  }

  /** Select the row that the route names. That of a search link is expanded at its match. */
  async function selectLinkedRow() {
    const linkedRoute = route;
    showRow(route.at, "start");
    if (!route.at || rows.some(({ key }) => key === route.at && !route.q)) return;
    const match = await findMatch(rows, linkedRoute, source);
    if (!match || signal.aborted || route !== linkedRoute) return;
    showRow(match.row.key, "start");
    if (match.pattern) transcript.showMatch(match);
  }

  function getActiveTab() {
    return Object.hasOwn(TAB_LABELS, route.tab) ? route.tab : "transcript";
  }

  /** Open `tab` at the selected step. */
  function openTab(tab) {
    const row = rows.find(({ key }) => key === selectedKey);
    const request = row?.entry.requests?.at(-1);
    if (tab === "requests" && request) {
      navigate({ view: "run", id: row.run.id, tab, n: request.number });
    } else {
      navigate({ view: "run", id: run.id, tab: tab === "transcript" ? null : tab, at: selectedKey });
    }
  }

  function renderTabLink([tab, label]) {
    function onclick(event) {
      event.preventDefault();
      openTab(tab);
    }
    return createElement(
      "a",
      { href: buildRunLink(run.id, { tab }), "aria-current": tab === getActiveTab() && "page", onclick },
      label,
    );
  }

  function renderActiveTab() {
    const tab = getActiveTab();
    setChildren(tabBar, Object.entries(TAB_LABELS).map(renderTabLink), totalCost);
    transcriptPanel.hidden = tab !== "transcript";
    tabPanel.hidden = tab === "transcript";
    setChildren(
      tabPanel,
      tab === "requests" && renderRequestView(source, run, route),
      tab === "plots" && renderPlots(run, rows),
    );
    if (tab === "transcript") selectLinkedRow();
  }

  /** Move to the next or previous row that satisfies `predicate`, or on the requests tab to the adjacent request. */
  function moveSelection(direction, predicate = () => true) {
    if (getActiveTab() === "requests") {
      const number = (Number(route.n) || 1) + direction;
      navigate({ ...route, n: Math.min(Math.max(1, number), listRequests(run).length) });
      return;
    }
    const index = rows.findIndex(({ key }) => key === selectedKey);
    const target =
      direction > 0 ? rows.slice(index + 1).find(predicate) : rows.slice(0, Math.max(0, index)).findLast(predicate);
    if (target) selectRow(target.key, "nearest");
  }

  function mountView() {
    setChildren(
      main,
      createElement(
        "div.run",
        createElement("header", summary, createElement("div.actions", source.actions)),
        tabBar,
        transcriptPanel,
        tabPanel,
      ),
    );
    const bindings = {
      j: ["Next row, or request", () => moveSelection(1)],
      k: ["Previous row, or request", () => moveSelection(-1)],
      e: ["Next error", () => moveSelection(1, hasError)],
      g: ["First row", () => selectRow(rows[0].key, "start")],
      G: ["Last row", () => selectRow(rows.at(-1).key, "start")],
    };
    for (const [index, [tab, label]] of Object.entries(TAB_LABELS).entries()) {
      bindings[index + 1] = [label, () => openTab(tab)];
    }
    bindKeys(bindings, signal);
    followTranscript();
  }

  function isScrolledToEnd() {
    return !transcriptPanel.hidden && endMarker.getBoundingClientRect().top < innerHeight + AUTOSCROLL_MARGIN_PX;
  }

  function scrollToEnd() {
    endMarker.scrollIntoView({ block: "nearest" });
  }

  /** Live text, images and libraries change the height between updates. Scrolling up or a click stops following. */
  function followTranscript() {
    const observer = new ResizeObserver(() => isFollowing && scrollToEnd());
    observer.observe(transcript.element);
    signal.addEventListener("abort", () => observer.disconnect());
    const scrollOffsets = new Map();
    function handleScroll({ target }) {
      const isUpward = target.scrollTop < scrollOffsets.get(target);
      scrollOffsets.set(target, target.scrollTop);
      if (isUpward && !isScrolledToEnd()) isFollowing = false;
    }
    for (const scroller of [main, transcriptPane]) scroller.addEventListener("scroll", handleScroll, { signal });
    transcript.element.addEventListener("click", () => (isFollowing = false), { capture: true });
  }

  function setLiveReply(runId, reply) {
    isFollowing ||= Boolean(run) && isScrolledToEnd();
    transcript.setLiveReply(runId, reply);
  }

  function update(data) {
    const isFirstUpdate = !run;
    isFollowing ||= !isFirstUpdate && isScrolledToEnd();
    run = data.timelines[0];
    rows = buildRows(data.timelines, data.now);
    if (isFirstUpdate) mountView();
    setChildren(summary, renderRunSummary(run));
    setChildren(totalCost, run.cost != null && formatCost(run.cost));
    source.onUpdate?.(run);
    transcript.update(rows);
    waterfall.update(rows);
    pendingList.update(data.pending);
    if (isFirstUpdate || getActiveTab() === "plots") renderActiveTab();
    const opensAtEnd = isFirstUpdate && !route.at && (run.status === "running" || data.pending.length > 0);
    isFollowing ||= opensAtEnd;
    if (isFollowing) scrollToEnd();
    if (opensAtEnd) waterfall.selectRow(rows.findLast(isTimedRow)?.key);
  }

  /** Show `nextRoute` if it is within this run. Return whether it is. */
  function handleRoute(nextRoute) {
    if (!run || nextRoute.view !== "run" || nextRoute.id !== run.id) return false;
    route = nextRoute;
    renderActiveTab();
    return true;
  }

  return { update, handleRoute, setLiveReply };
}
