// Typed text that has not been submitted. It is in sessionStorage, so it outlives navigation, a reload and a restart.

const KEY_PREFIX = "draft ";

export function loadDraft(key) {
  return sessionStorage.getItem(KEY_PREFIX + key);
}

export function deleteDraft(key) {
  sessionStorage.removeItem(KEY_PREFIX + key);
}

/** If `text` exceeds the storage quota, there is no draft, and the text is only in its input. */
export function saveDraft(key, text) {
  try {
    sessionStorage.setItem(KEY_PREFIX + key, text);
  } catch {
    deleteDraft(key);
  }
}

/** Fill `input` with the draft `key` if there is one, and save each edit. Return a function that deletes the draft. */
export function bindDraft(input, key) {
  input.value = loadDraft(key) ?? input.value;
  input.addEventListener("input", () => saveDraft(key, input.value));
  return () => deleteDraft(key);
}
