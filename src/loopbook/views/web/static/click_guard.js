// Buttons ignore clicks for a moment after a layout shift, so that a click cannot act on an item that was not read.

const CLICK_GUARD_MS = 500;

/** Return a function that disables clicks on the buttons in `element` for that long. */
export function createClickGuard(element) {
  let timer;
  return () => {
    element.classList.add("click-guard");
    clearTimeout(timer);
    timer = setTimeout(() => element.classList.remove("click-guard"), CLICK_GUARD_MS);
  };
}
