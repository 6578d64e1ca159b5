// A chat page that survives a reload.
import { Chat, getText } from "./chat.js";

const api = "/api/chat";
const headers = { authorization: "Bearer alice" };
const chat = new Chat({ api, headers, id: "page", onChange: renderMessages });
const status = document.querySelector("#status");

function renderMessages() {
  const items = chat.messages.map((message) => {
    return Object.assign(document.createElement("li"), { textContent: getText(message) });
  });
  document.querySelector("#messages").replaceChildren(...items);
}

async function loadHistory() {
  const response = await fetch(`${api}/${chat.id}`, { headers });
  const history = response.status === 404 ? { messages: [] } : await response.json();
  chat.messages = history.messages;
  renderMessages();
  return history.status;
}

document.querySelector("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  status.value = "sending";
  await chat.sendMessage({ text: event.target.elements.text.value });
  status.value = chat.status;
});

if ((await loadHistory()) === "running") {
  await chat.resumeStream();
  await loadHistory(); // the reply may have ended between the two requests
}
status.value = chat.status;
