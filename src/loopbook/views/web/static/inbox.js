// The items of all runs that need a decision, and the runs that need a resume.

import { watchResource } from "./api.js";
import { createClickGuard } from "./click_guard.js";
import { createElement, createEmptyState, createErrorMessage, setChildren } from "./dom.js";
import { bindFilterForm, createCheckbox, createMetadataInput } from "./filters.js";
import { renderOutcomeCard } from "./outcome.js";
import { createPendingList } from "./pending.js";
import { buildLink } from "./route.js";
import { renderStalledCard } from "./stalled.js";

function renderPageLink(label, { metadata, trials }, cursor = {}) {
  return createElement("a.button", { href: buildLink({ view: "inbox", metadata, trials, ...cursor }) }, label);
}

/** An unchanged run keeps its card, with any error that the card shows. */
function createStalledList(signal) {
  const element = createElement("div.stack");
  const cards = new Map(); // Maps a run id to {node, signature}.
  const guardClicks = createClickGuard(element);

  function renderCard(run) {
    const node = renderStalledCard(run, (outcome) => {
      const outcomeCard = renderOutcomeCard("", outcome, signal);
      if (node.isConnected) node.replaceWith(outcomeCard);
      else element.prepend(outcomeCard);
      guardClicks();
    });
    return node;
  }

  function update(runs) {
    const signatures = new Map(runs.map((run) => [run.id, JSON.stringify(run)]));
    for (const [id, { node, signature }] of cards) {
      if (signatures.get(id) === signature) continue;
      node.remove();
      cards.delete(id);
      guardClicks();
    }
    for (const run of runs.filter(({ id }) => !cards.has(id))) {
      cards.set(run.id, { node: element.appendChild(renderCard(run)), signature: signatures.get(run.id) });
    }
  }

  return { element, update };
}

/** Return the section of one list. `onCount` receives the number of its items after each update. */
function createSection({ title, path, list, nextLabel }, filters, signal, onCount) {
  const heading = createElement("h2", { hidden: true }, title);
  const footer = createElement("div.toolbar");

  function showPage({ items, next }) {
    list.update(items);
    heading.hidden = !list.element.hasChildNodes();
    setChildren(footer, next && renderPageLink(nextLabel, filters, next));
    onCount(items.length);
  }

  watchResource(path, filters, signal, showPage, (error) => setChildren(footer, createErrorMessage(error)));
  return createElement("section.inbox-section", heading, list.element, footer);
}

function renderSections(filters, signal) {
  const sections = [
    !filters.before_key && {
      title: "Needs a decision",
      path: "inbox",
      list: createPendingList(signal),
      nextLabel: "Newer items",
    },
    !filters.after_id && {
      title: "Needs a resume",
      path: "stalled",
      list: createStalledList(signal),
      nextLabel: "Older runs",
    },
  ].filter(Boolean);
  const isFirstPage = sections.length === 2;
  const itemCounts = sections.map(() => null);
  const emptyState = createEmptyState(
    isFirstPage ? "Nothing is waiting" : "Nothing else is waiting",
    "Calls that need a decision appear here, and so do runs that need a resume.",
  );
  emptyState.hidden = true;

  function updateCount(index, count) {
    itemCounts[index] = count;
    emptyState.hidden = itemCounts.some((itemCount) => itemCount !== 0);
  }

  return [
    !isFirstPage && createElement("div.toolbar", renderPageLink("First page", filters)),
    sections.map((section, index) => createSection(section, filters, signal, (count) => updateCount(index, count))),
    emptyState,
  ];
}

export function mountInboxView(main, { view, metadata, trials, ...cursor }, viewSignal) {
  const body = createElement("div");
  const form = createElement(
    "form.toolbar",
    createElement("h1.grow", "Inbox"),
    createCheckbox("trials", "Eval trials", trials),
    createMetadataInput(metadata),
  );
  setChildren(main, createElement("div.page.narrow", form, body));
  bindFilterForm(
    form,
    view,
    viewSignal,
    (filters, signal) => setChildren(body, renderSections(filters, signal)),
    cursor,
  );
}
