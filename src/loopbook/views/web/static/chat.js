// Starts a conversation with the agent of `loopbook ui AGENT`. It continues on the page of its run.

import { fetchJson, watchResource } from "./api.js";
import { createComposer } from "./composer.js";
import { createElement, createEmptyState, createErrorMessage, setChildren, setChildrenKeepingFocus } from "./dom.js";
import { navigate } from "./route.js";
import { renderRunTable } from "./runs.js";
import { renderText } from "./text.js";

const RECENT_RUN_COUNT = 10;

function renderChat(page, { agent, model }, signal) {
  const openRun = (outcome) => navigate({ view: "run", id: outcome.run, chat: 1 });
  const composer = createComposer(null, "Start a conversation", openRun);
  const recentRuns = createElement("div.stack");
  const title = createElement(
    "div.title",
    createElement("h1", renderText(agent)),
    createElement("span.muted", renderText(model)),
  );
  setChildren(page, title, composer.element, recentRuns);
  composer.focus();
  watchResource("runs", { agent, limit: RECENT_RUN_COUNT }, signal, (runs) =>
    setChildrenKeepingFocus(recentRuns, runs.length > 0 && [createElement("h2", "Recent runs"), renderRunTable(runs)]),
  );
}

export function mountChatView(main, route, signal) {
  const page = createElement("div.page.chat");
  setChildren(main, page);
  fetchJson("chat", {}, signal).then(
    (chat) => {
      if (chat) return renderChat(page, chat, signal);
      const command = createElement("code", "loopbook ui AGENT");
      setChildren(page, createEmptyState("This server has no agent to chat with", "Start it with ", command, "."));
    },
    (error) => setChildren(page, createErrorMessage(error)),
  );
}
