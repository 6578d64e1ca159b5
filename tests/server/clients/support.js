import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { beforeEach } from "node:test";
import { setTimeout } from "node:timers/promises";

export const { SERVER_URL, SERVER_DIRECTORY, LONG_TEXT, FIRST_HALF } = process.env;

beforeEach(() => {
  rmSync(`${SERVER_DIRECTORY}/release`, { force: true });
  writeFileSync(`${SERVER_DIRECTORY}/refunds`, "");
});

export const buildHeaders = (principal) => ({ authorization: `Bearer ${principal}` });
export const releaseModel = () => writeFileSync(`${SERVER_DIRECTORY}/release`, "");
export const readRefunds = () => readFileSync(`${SERVER_DIRECTORY}/refunds`, "utf8");

export async function waitUntil(condition) {
  const deadline = Date.now() + 30_000;
  while (!condition()) {
    assert.ok(Date.now() < deadline, `${condition} was still false after 30 seconds`);
    await setTimeout(10);
  }
}

// test_clients.py sends SIGKILL to the server and starts another.
export async function restartServer() {
  console.log("\nRESTART");
  await once(process.stdin, "data");
  process.stdin.unref();
}
