import assert from "node:assert/strict";
import { test } from "node:test";
import { HttpAgent } from "@ag-ui/client";
import {
  FIRST_HALF, LONG_TEXT, SERVER_URL, buildHeaders, readRefunds, releaseModel, restartServer, waitUntil,
} from "./support.js";

function createAgent(principal, threadId) {
  return new HttpAgent({ url: `${SERVER_URL}/ag-ui`, headers: buildHeaders(principal), threadId });
}

// The client accepts a truncated stream, so this returns the last event.
async function runAgent(agent, parameters = {}, events = []) {
  await agent.runAgent(parameters, { onEvent: ({ event }) => void events.push(event) });
  return events.at(-1);
}

function sendMessage(agent, content) {
  agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
  return runAgent(agent);
}

async function assertFinished(agent, lastEvent, expectedText, expectedOutcome = "success") {
  assert.deepEqual([lastEvent.type, lastEvent.outcome], ["RUN_FINISHED", { type: expectedOutcome }]);
  assert.equal(agent.messages.at(-1).content, expectedText);
  const response = await fetch(`${agent.url}/${agent.threadId}`, { headers: agent.headers });
  assert.deepEqual(agent.messages, (await response.json()).messages);
}

async function startLongReply(agent) {
  const response = sendMessage(agent, "long").catch((error) => error);
  await waitUntil(() => agent.messages.at(-1).content === FIRST_HALF);
  return { response };
}

async function assertReconnects(agent) {
  const events = [];
  const response = runAgent(agent, {}, events);
  await waitUntil(() => events.some(({ type }) => type === "TEXT_MESSAGE_CONTENT"));
  releaseModel();
  await assertFinished(agent, await response, LONG_TEXT);
}

async function resolveInterrupt(agent, text, payload) {
  const { outcome } = await sendMessage(agent, text);
  return runAgent(agent, { resume: [{ interruptId: outcome.interrupts[0].id, status: "resolved", payload }] });
}

test("a turn has reasoning, a call, its result and text, and a new client can fetch it", async () => {
  const agent = createAgent("alice");
  await assertFinished(agent, await sendMessage(agent, "lookup"), 'Result: {"order": 7}');
  assert.deepEqual(agent.messages.map(({ role }) => role), ["user", "reasoning", "assistant", "tool", "assistant"]);
  const reloaded = createAgent("alice", agent.threadId);
  await runAgent(reloaded);
  assert.deepEqual(reloaded.messages, agent.messages);
});

test("attachments pass in both directions", async () => {
  const agent = createAgent("alice");
  const image = { type: "image", source: { type: "data", value: btoa("chart"), mimeType: "image/png" } };
  await assertFinished(agent, await sendMessage(agent, [image]), "Echo: an attachment");
  await sendMessage(agent, "chart");
  assert.deepEqual(agent.messages.at(-2).content, [image]);
});

for (const [text, payload, expectedText, expectedRefunds] of [
  ["refund", { approved: true }, "Result: refunded", "500\n"],
  ["refund and notify", { approved: true }, "Result: notified", "500\n"],
  ["delegate", { approved: true }, "Result: Result: refunded", "500\n"],
  ["refund", { approved: false }, "Result: Denied by the user, so not run.", ""],
  ["ask", "Order 7", "Result: Order 7", ""],
]) {
  test(`the interrupt of "${text}" is resolved with ${JSON.stringify(payload)}`, async () => {
    const agent = createAgent("manager");
    await assertFinished(agent, await resolveInterrupt(agent, text, payload), expectedText);
    assert.equal(readRefunds(), expectedRefunds);
  });
}

test("a customer cannot approve", async (context) => {
  context.mock.method(console, "error", () => {});
  await assert.rejects(resolveInterrupt(createAgent("alice"), "refund", { approved: true }), /403/);
  assert.equal(readRefunds(), "");
});

test("a tool message completes a frontend call", async () => {
  const agent = createAgent("alice");
  const { outcome } = await sendMessage(agent, "locate");
  agent.addMessage({ id: "result", role: "tool", toolCallId: outcome.pendingToolCallIds[0], content: "Berlin" });
  await assertFinished(agent, await runAgent(agent), "Result: Berlin");
});

test("a retry removes the text and the reasoning of the failed attempt", async () => {
  const agent = createAgent("alice");
  const response = sendMessage(agent, "flaky");
  await waitUntil(() => agent.messages.at(-1).content.startsWith("Text of"));
  releaseModel();
  await assertFinished(agent, await response, LONG_TEXT);
});

test("a failure is an error", async () => {
  const { type, code } = await sendMessage(createAgent("alice"), "fail");
  assert.deepEqual([type, code], ["RUN_ERROR", "model_error"]);
});

test("a cancel ends the stream", async () => {
  const agent = createAgent("alice");
  const { response } = await startLongReply(agent);
  await fetch(`${agent.url}/${agent.threadId}/cancel`, { method: "POST", headers: agent.headers });
  await assertFinished(agent, await response, FIRST_HALF, "cancelled");
});

test("a reconnection gets the whole text once, and a second principal gets nothing", async (context) => {
  context.mock.method(console, "error", () => {});
  const agent = createAgent("alice");
  const { response } = await startLongReply(agent);
  agent.abortRun();
  await response;
  await assert.rejects(runAgent(createAgent("bob", agent.threadId)), /404/);
  await assertReconnects(agent);
});

test("a reply survives a killed server", async (context) => {
  context.mock.method(console, "error", () => {});
  const agent = createAgent("alice");
  const { response } = await startLongReply(agent);
  await restartServer();
  await response;
  await assertReconnects(agent);
});
