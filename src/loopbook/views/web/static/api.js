// The API client. The token is in localStorage, which is private to this origin, port included.

import { getChangeCount, waitForChange } from "./updates.js";

export const NOT_FOUND_STATUS = 404;
const MIN_READ_INTERVAL_MS = 100;
const MAX_READ_INTERVAL_MS = 5000; // A read can span a suspension of the computer or of the server.
const HIDDEN_TAB_READ_INTERVAL_MS = 2000;
const RETRY_INTERVAL_MS = 2000;
const REFRESH_INTERVAL_MS = 30_000; // Nothing is written when an item expires, so that is not pushed.

async function sendRequest(path, parameters = {}, { headers, ...options } = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null && value !== ""));
  const allHeaders = { Authorization: `Bearer ${localStorage.token}`, ...headers };
  let response;
  try {
    response = await fetch(`api/${path}?${query}`, { ...options, headers: allHeaders });
  } catch (error) {
    if (options.signal?.aborted) throw error;
    throw new Error("No response from the server. Check that `loopbook ui` is running.", { cause: error });
  }
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  if (response.status >= 400) throw Object.assign(new Error(await response.text()), { status: response.status });
  return response;
}

export async function fetchJson(path, parameters, signal) {
  const response = await sendRequest(path, parameters, { signal });
  return response.json();
}

export async function fetchBytes(path, parameters) {
  const response = await sendRequest(path, parameters);
  return new Uint8Array(await response.arrayBuffer());
}

export async function postJson(path, body) {
  const response = await sendRequest(path, {}, { method: "POST", body: JSON.stringify(body) });
  return response.json();
}

/** Move the token from the URL to localStorage, so that the URL is safe to share. */
export async function signIn() {
  const token = location.hash.match(/^#token=([\w-]+)/)?.[1];
  if (!token) return;
  history.replaceState(null, "", sessionStorage.returnLink ?? "#/runs");
  sessionStorage.removeItem("returnLink");
  const response = await fetch("api/token", { method: "POST", headers: { Authorization: `Bearer ${token}` } });
  if (response.ok) localStorage.token = await response.json();
}

/**
 * Call `onData` with the resource at `path` now and after each change that the server pushes, until `signal` aborts.
 * After the first success, `onError` is called only if the resource is deleted. A slow resource is read less often.
 */
export async function watchResource(path, parameters, signal, onData, onError) {
  let etag = "";
  while (!signal.aborted) {
    const startTime = performance.now();
    const changeCount = getChangeCount();
    let timeoutMs = REFRESH_INTERVAL_MS;
    let data;
    try {
      const response = await sendRequest(path, parameters, { signal, headers: { "If-None-Match": etag } });
      if (response.status !== 304) {
        data = await response.json();
        etag = response.headers.get("ETag");
      }
    } catch (error) {
      if (error.status === NOT_FOUND_STATUS) {
        etag = "";
      } else {
        timeoutMs = RETRY_INTERVAL_MS;
      }
      if (!signal.aborted && !etag) onError?.(error);
    }
    if (data !== undefined && !signal.aborted) onData(data);
    const minIntervalMs = document.hidden ? HIDDEN_TAB_READ_INTERVAL_MS : MIN_READ_INTERVAL_MS;
    const intervalMs = Math.min(Math.max(minIntervalMs, 2 * (performance.now() - startTime)), MAX_READ_INTERVAL_MS);
    await new Promise((resolve) => setTimeout(resolve, intervalMs));
    await waitForChange(changeCount, timeoutMs, signal);
  }
}
