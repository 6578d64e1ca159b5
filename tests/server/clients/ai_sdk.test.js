import assert from "node:assert/strict";
import { test } from "node:test";
import {
  lastAssistantMessageIsCompleteWithApprovalResponses as hasApprovals,
  lastAssistantMessageIsCompleteWithToolCalls as hasToolResults,
  validateUIMessages,
} from "ai";
import { Chat, getText } from "./chat.js";
import {
  FIRST_HALF, LONG_TEXT, SERVER_URL, buildHeaders, readRefunds, releaseModel, restartServer, waitUntil,
} from "./support.js";

function createChat(principal, options = {}) {
  const finishReasons = [];
  const chat = new Chat({
    api: `${SERVER_URL}/chat`,
    headers: buildHeaders(principal),
    sendAutomaticallyWhen: (state) => hasApprovals(state) || hasToolResults(state),
    onFinish: ({ finishReason }) => finishReasons.push(finishReason),
    ...options,
  });
  return Object.assign(chat, { principal, finishReasons });
}

function fetchRoute(chat, path = "", method = "GET") {
  return fetch(`${SERVER_URL}/chat/${chat.id}${path}`, { method, headers: buildHeaders(chat.principal) });
}

function summarizeMessages(messages) {
  return messages.map(({ id, parts }) => [id, parts.map((part) => [part.type, part.text, part.output, part.url])]);
}

// The client accepts a truncated stream, so this checks the last event too.
async function assertFinished(chat, expectedText, expectedReason = "stop") {
  await waitUntil(() => chat.error || chat.finishReasons.at(-1) === expectedReason);
  assert.ifError(chat.error);
  assert.equal(getText(chat.lastMessage), expectedText);
  const messages = await validateUIMessages(await (await fetchRoute(chat)).json());
  assert.deepEqual(summarizeMessages(messages), summarizeMessages(chat.messages));
}

async function startLongReply(chat) {
  const response = chat.sendMessage({ text: "long" });
  await waitUntil(() => getText(chat.lastMessage) === FIRST_HALF);
  return { response };
}

async function decideApproval(chat, text, approved) {
  await chat.sendMessage({ text });
  const part = chat.lastMessage.parts.find(({ state }) => state === "approval-requested");
  assert.deepEqual(part.input, { cents: 500 });
  await chat.addToolApprovalResponse({ id: part.approval.id, approved });
}

test("a turn has reasoning, a call, its result and text", async () => {
  const chat = createChat("alice");
  await chat.sendMessage({ text: "lookup" });
  await assertFinished(chat, 'Checking.|Result: {"order": 7}');
  assert.equal(chat.lastMessage.parts[1].text, "I need the order.");
  assert.deepEqual(chat.lastMessage.parts[3].output, { order: 7 });
});

test("attachments pass in both directions", async () => {
  const chat = createChat("alice");
  const file = { type: "file", mediaType: "image/png", url: `data:image/png;base64,${btoa("chart")}` };
  await chat.sendMessage({ text: "See this", files: [file] });
  await assertFinished(chat, "Echo: an attachment");
  await chat.sendMessage({ text: "chart" });
  assert.equal(chat.lastMessage.parts.find(({ type }) => type === "file").url, file.url);
});

for (const [text, expectedText] of [
  ["refund", "One moment.|Result: refunded"],
  ["refund and notify", "Result: notified"],
  ["delegate", "Result: Result: refunded"],
]) {
  test(`an approval runs the call once: ${text}`, async () => {
    const chat = createChat("manager");
    await decideApproval(chat, text, true);
    await assertFinished(chat, expectedText);
    assert.equal(readRefunds(), "500\n");
  });
}

test("a denial does not run the call", async () => {
  const chat = createChat("manager");
  await decideApproval(chat, "refund", false);
  await assertFinished(chat, "One moment.|Result: Denied by the user, so not run.");
  assert.ok(chat.lastMessage.parts.some(({ state }) => state === "output-denied"));
  assert.equal(readRefunds(), "");
});

test("a customer cannot approve", async () => {
  const chat = createChat("alice");
  await decideApproval(chat, "refund", true);
  await waitUntil(() => chat.error);
  assert.match(chat.error.message, /can_approve/);
  assert.equal(readRefunds(), "");
});

for (const [text, tool] of [["locate", "get_location"], ["ask", "ask_user"]]) {
  test(`the client gives the result of ${tool} once`, async () => {
    const toolNames = [];
    const chat = createChat("alice", {
      onToolCall({ toolCall }) {
        toolNames.push(toolCall.toolName);
        chat.addToolOutput({ tool, toolCallId: toolCall.toolCallId, output: "Berlin" });
      },
    });
    await chat.sendMessage({ text });
    await assertFinished(chat, "Result: Berlin");
    assert.deepEqual(toolNames, [tool]);
  });
}

test("a retry removes the text of the failed attempt", async () => {
  const chat = createChat("alice");
  chat.sendMessage({ text: "flaky" });
  await waitUntil(() => getText(chat.lastMessage).includes("attempt"));
  releaseModel();
  await assertFinished(chat, LONG_TEXT);
});

test("a failure is an error", async () => {
  const chat = createChat("alice");
  await chat.sendMessage({ text: "fail" });
  assert.match(chat.error.message, /model_error/);
});

test("a cancel ends the stream", async () => {
  const chat = createChat("alice");
  await startLongReply(chat);
  await fetchRoute(chat, "/cancel", "POST");
  await assertFinished(chat, FIRST_HALF, "interrupted");
});

test("a reconnection gets the whole text once, and a second principal gets nothing", async () => {
  const chat = createChat("alice");
  await startLongReply(chat);
  await chat.stop();
  const other = createChat("bob", { id: chat.id });
  await other.resumeStream();
  assert.deepEqual(other.messages, []);
  assert.equal((await fetchRoute(other)).status, 404);
  chat.resumeStream();
  await waitUntil(() => chat.status === "streaming");
  releaseModel();
  await assertFinished(chat, LONG_TEXT);
});

test("a reply survives a killed server", async () => {
  const chat = createChat("alice");
  const { response } = await startLongReply(chat);
  await restartServer();
  await response;
  assert.ok(chat.error);
  chat.resumeStream();
  await waitUntil(() => chat.status === "streaming");
  releaseModel();
  await assertFinished(chat, LONG_TEXT);
});
