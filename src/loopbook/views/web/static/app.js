// The entry point of the served page.

import { fetchJson, signIn, watchResource } from "./api.js";
import { mountChatView } from "./chat.js";
import { createElement, createEmptyState, setChildren } from "./dom.js";
import { mountComparisonView, mountEvalView, mountEvalsView } from "./evals.js";
import { mountInboxView } from "./inbox.js";
import { bindFocusKeys, bindKeys } from "./keys.js";
import { mountLayout } from "./layout.js";
import { mountLiveRunView } from "./live.js";
import { restorePosition, savePosition } from "./position.js";
import { buildLink, getRoute, navigate } from "./route.js";
import { mountRunsView } from "./runs.js";
import { mountSideBySideView } from "./side_by_side.js";
import { mountStatsView } from "./stats.js";
import { openSocket } from "./updates.js";

const VIEWS = {
  runs: mountRunsView,
  run: mountLiveRunView,
  compare: mountSideBySideView,
  chat: mountChatView,
  inbox: mountInboxView,
  stats: mountStatsView,
  evals: mountEvalsView,
  eval: mountEvalView,
  comparison: mountComparisonView,
};
const TAB_BY_VIEW = { run: "runs", compare: "runs", eval: "evals", comparison: "evals" };

const pendingCount = createElement("span.count");
const chatTab = createTab("chat", "Chat");
chatTab.hidden = true;
const navigationBar = createElement(
  "nav",
  chatTab,
  createTab("runs", "Runs"),
  createTab("inbox", "Inbox", pendingCount),
  createTab("stats", "Stats"),
  createTab("evals", "Evals"),
);
const main = mountLayout(navigationBar, createElement("span.disconnected", { role: "status" }, "Disconnected"));
let viewController = new AbortController();
let currentView = null;
let sessionController = new AbortController();
let sessionToken = null;

function createTab(view, ...label) {
  return createElement("a", { href: buildLink({ view }), "data-view": view }, label);
}

function updatePendingCount({ count, is_exact: isExact }) {
  const text = isExact ? String(count) : `${count - 1}+`;
  pendingCount.textContent = count ? text : "";
  document.title = count ? `(${text}) loopbook` : "loopbook";
}

/** Start what lasts for as long as the token is valid, unless it has been started. */
function startSession() {
  if (sessionToken === localStorage.token && !sessionController.signal.aborted) return;
  sessionToken = localStorage.token;
  sessionController.abort();
  sessionController = new AbortController();
  const { signal } = sessionController;
  openSocket(signal);
  watchResource("inbox_count", {}, signal, updatePendingCount);
  fetchJson("chat", {}, signal).then(
    (chat) => (chatTab.hidden = !chat),
    () => {}, // The view's own request reports the error.
  );
}

async function renderRoute() {
  savePosition(main);
  await signIn();
  startSession();
  const route = getRoute();
  if (currentView?.handleRoute(route)) return; // The route is in the same run, which is already loaded.
  viewController.abort();
  viewController = new AbortController();
  const { signal } = viewController;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close(); // It would act on the previous view's run.
  const view = Object.hasOwn(VIEWS, route.view) ? route.view : "runs";
  const activeTab = TAB_BY_VIEW[view] ?? view;
  for (const tab of navigationBar.children) {
    tab.ariaCurrent = tab.dataset.view === activeTab ? "page" : null;
  }
  if (!["run", "compare", "stats"].includes(view)) bindFocusKeys(view === "runs" ? "run" : "item", signal);
  currentView = VIEWS[view](main, route, signal);
  restorePosition(main, signal);
}

function showTokenRequired() {
  viewController.abort();
  sessionController.abort();
  currentView = null;
  sessionStorage.returnLink = buildLink(getRoute());
  setChildren(
    main,
    createEmptyState(
      "This page needs its token",
      "Open the link that ",
      createElement("code", "loopbook ui"),
      " printed. The token changes at each start.",
    ),
  );
}

async function focusSearch() {
  if (getRoute().view !== "runs") {
    history.pushState(null, "", buildLink({ view: "runs" }));
    await renderRoute();
  }
  main.querySelector("input[type=search]")?.select();
}

bindKeys({
  r: ["Runs", () => navigate({ view: "runs" })],
  i: ["Inbox", () => navigate({ view: "inbox" })],
  s: ["Stats", () => navigate({ view: "stats" })],
  v: ["Evals", () => navigate({ view: "evals" })],
  "/": ["Search", focusSearch],
});
addEventListener("hashchange", renderRoute);
addEventListener("unauthorized", showTokenRequired);
addEventListener("storage", ({ key }) => {
  if (key === "token") renderRoute(); // Another tab has signed in.
});
renderRoute();
