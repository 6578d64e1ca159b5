// Restores the scroll position and the focused link on Back and Forward. The browser cannot, since views load later.

const positions = new Map(); // Maps the id of a history entry to {scrollTop, focusedUrl}.
let currentEntryId = null;

/** Call it when the URL has changed and `main` still shows the previous view. A link to the new URL had the focus. */
export function savePosition(main) {
  if (currentEntryId) positions.set(currentEntryId, { scrollTop: main.scrollTop, focusedUrl: location.href });
  currentEntryId = null;
}

function storeEntryId() {
  if (!history.state) history.replaceState({ entryId: currentEntryId }, "");
}

export function restorePosition(main, signal) {
  currentEntryId = history.state?.entryId ?? crypto.randomUUID();
  storeEntryId();
  // A link to the current URL clears the state of its entry, and there is no `hashchange` event for that.
  for (const type of ["click", "keydown"]) addEventListener(type, storeEntryId, { signal, capture: true });
  const position = positions.get(currentEntryId);
  main.scrollTop = 0;
  if (!position) return;

  const observer = new MutationObserver(() => {
    if (!main.querySelector("[data-focusable], table")) return;
    const link = [...main.querySelectorAll("a")].find(({ href }) => href === position.focusedUrl);
    link?.focus({ preventScroll: true });
    main.scrollTop = position.scrollTop;
    if (main.scrollTop >= position.scrollTop - 1) observer.disconnect();
  });
  observer.observe(main, { childList: true, subtree: true });
  signal.addEventListener("abort", () => observer.disconnect());
  for (const type of ["wheel", "pointerdown", "keydown"]) {
    addEventListener(type, () => observer.disconnect(), { signal, passive: true });
  }
}
