import assert from "node:assert/strict";
import { test } from "node:test";
import { SendMessageRequest, TaskState } from "@a2a-js/sdk";
import { ClientFactory } from "@a2a-js/sdk/client";
import { LONG_TEXT, SERVER_URL, buildHeaders, readRefunds, releaseModel, restartServer } from "./support.js";

const client = await new ClientFactory().createFromUrl(SERVER_URL);
const [alice, bob, manager] = ["alice", "bob", "manager"].map((name) => ({ serviceParameters: buildHeaders(name) }));

function buildRequest(part, fields = {}, configuration = {}) {
  const message = { messageId: crypto.randomUUID(), role: "ROLE_USER", parts: [part], ...fields };
  return SendMessageRequest.fromJSON({ message, configuration });
}

const getArtifactText = (artifact) => artifact?.parts[0].content.value ?? "";
const startLongTask = () => client.sendMessage(buildRequest({ text: "long" }, {}, { returnImmediately: true }), alice);

async function decideApproval(principal, approved) {
  const task = await client.sendMessage(buildRequest({ text: "refund" }), principal);
  assert.equal(task.status.state, TaskState.TASK_STATE_INPUT_REQUIRED);
  const { id } = task.status.message.parts[1].content.value;
  return client.sendMessage(buildRequest({ data: { id, approved } }, { taskId: task.id }), principal);
}

async function assertStreamsLongText(stream) {
  let text = "";
  let state;
  for await (const { payload: { $case, value } } of stream) {
    releaseModel();
    if ($case === "task") text = getArtifactText(value.artifacts[0]);
    if ($case === "artifactUpdate") text = (value.append ? text : "") + getArtifactText(value.artifact);
    state = value.status?.state;
  }
  assert.deepEqual([text, state], [LONG_TEXT, TaskState.TASK_STATE_COMPLETED]);
}

test("each message of a context is a task, which a second principal cannot see", async () => {
  const first = await client.sendMessage(buildRequest({ text: "One" }), alice);
  const second = await client.sendMessage(buildRequest({ text: "Two" }, { contextId: first.contextId }), alice);
  assert.equal(getArtifactText(second.artifacts[0]), "Echo: Two");
  assert.deepEqual(await client.getTask({ id: first.id }, alice), first);
  await assert.rejects(client.getTask({ id: first.id }, bob), /not found/i);
});

test("a stream has the whole text once, despite a retry", async () => {
  await assertStreamsLongText(client.sendMessageStream(buildRequest({ text: "flaky" }), alice));
});

test("only an approval by a principal with can_approve runs the call", async () => {
  await assert.rejects(decideApproval(alice, true), /can_approve/);
  assert.match(getArtifactText((await decideApproval(manager, false)).artifacts[0]), /Denied/);
  assert.equal(readRefunds(), "");
  assert.equal((await decideApproval(manager, true)).status.state, TaskState.TASK_STATE_COMPLETED);
  assert.equal(readRefunds(), "500\n");
});

test("a task can be cancelled", async () => {
  const { id } = await startLongTask();
  assert.equal((await client.cancelTask({ id }, alice)).status.state, TaskState.TASK_STATE_CANCELED);
});

test("a task survives a killed server", async () => {
  const { id } = await startLongTask();
  await restartServer();
  await assertStreamsLongText(client.resubscribeTask({ id }, alice));
});
