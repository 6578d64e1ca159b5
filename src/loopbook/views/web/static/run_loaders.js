// The functions with which the view of a run loads its contents from the server. An exported file has its own.

import { fetchBytes, fetchJson } from "./api.js";

export const RUN_LOADERS = {
  loadEntry: (id, index) => fetchJson("entry", { id, index }),
  loadRequest: (id, number) => fetchBytes("request", { id, n: number }),
  loadResponse: (id, number) => fetchBytes("response", { id, n: number }),
  loadReply: (id, number) => fetchJson("reply", { id, n: number }),
  loadConfiguration: (id, seq) => fetchBytes("configuration", { id, index: seq }),
  loadMedia: (id, seq, index) => fetchBytes("media", { id, index: seq, n: index }),
};
