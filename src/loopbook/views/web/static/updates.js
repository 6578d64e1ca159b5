// The socket on which the server pushes changes of the journal, and the text of replies in progress.

const RECONNECT_DELAY_MS = 1000;
const UNAUTHORIZED_CLOSE_CODE = 4401;
const MAX_RUNS_PER_FOLLOWER = 8; // The server follows 16 runs for one socket.
const DELTA_FIELDS = { text_delta: "text", reasoning_delta: "reasoning" };

const changes = new EventTarget();
const followers = new Map(); // Maps a run id to {onReply, reply}.
let changeCount = 0;
let socket = null;

export function getChangeCount() {
  return changeCount;
}

/** Resolve once `getChangeCount()` exceeds `seenCount`, or after `timeoutMs`, or when `signal` aborts. */
export async function waitForChange(seenCount, timeoutMs, signal) {
  if (changeCount > seenCount || signal.aborted) return;
  const listeners = new AbortController();
  let timer;
  await new Promise((resolve) => {
    timer = setTimeout(resolve, timeoutMs);
    changes.addEventListener("change", resolve, { signal: listeners.signal });
    signal.addEventListener("abort", resolve, { signal: listeners.signal });
  });
  clearTimeout(timer);
  listeners.abort();
}

function sendFollowedRunIds() {
  if (socket?.readyState === WebSocket.OPEN) socket.send(JSON.stringify([...followers.keys()]));
}

/**
 * Return a function that takes the timelines of a run tree. Until `signal` aborts, the reply in progress of the first
 * run and of its running sub-agents is passed to `onReply(runId, {request, text, reasoning})`.
 */
export function createRunFollower(onReply, signal) {
  let followedIds = [];

  function followRuns(ids) {
    if (JSON.stringify(ids) === JSON.stringify(followedIds)) return;
    for (const id of followedIds) {
      if (!ids.includes(id)) followers.delete(id);
    }
    for (const id of ids) {
      if (!followers.has(id)) followers.set(id, { onReply, reply: null });
    }
    followedIds = ids;
    sendFollowedRunIds();
  }

  signal.addEventListener("abort", () => followRuns([]));
  return (timelines) => {
    const runs = timelines.filter((run, index) => index === 0 || run.status === "running");
    followRuns(runs.slice(0, MAX_RUNS_PER_FOLLOWER).map((run) => run.id));
  };
}

function handleMessage({ data }) {
  const { type, run, request, text } = JSON.parse(data);
  const follower = followers.get(run);
  if (type === "changed") {
    changeCount += 1;
    changes.dispatchEvent(new Event("change"));
  } else if (follower) {
    if (follower.reply?.request !== request) follower.reply = { request, text: "", reasoning: "" };
    follower.reply[DELTA_FIELDS[type]] += text;
    follower.onReply(run, { ...follower.reply });
  }
}

/** Keep a socket open until `signal` aborts. */
export function openSocket(signal) {
  if (signal.aborted) return;
  const newSocket = new WebSocket(`ws://${location.host}/updates`);
  const closeSocket = () => newSocket.close();
  socket = newSocket;
  signal.addEventListener("abort", closeSocket);
  newSocket.onmessage = handleMessage;
  newSocket.onopen = () => {
    document.body.classList.remove("offline");
    newSocket.send(localStorage.token ?? "");
    // A new subscription starts with the text so far.
    for (const follower of followers.values()) follower.reply = null;
    sendFollowedRunIds();
  };
  newSocket.onclose = ({ code }) => {
    signal.removeEventListener("abort", closeSocket);
    if (signal.aborted) return;
    if (code === UNAUTHORIZED_CLOSE_CODE) {
      dispatchEvent(new Event("unauthorized"));
      return;
    }
    document.body.classList.add("offline");
    setTimeout(() => openSocket(signal), RECONNECT_DELAY_MS);
  };
}
