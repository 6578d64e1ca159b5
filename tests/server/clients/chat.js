// The AI SDK's chat without a UI framework.
import { AbstractChat, DefaultChatTransport } from "ai";

export class Chat extends AbstractChat {
  constructor({ api, headers, onChange = () => {}, ...options }) {
    const state = {
      status: "ready",
      messages: [],
      snapshot: (value) => structuredClone(value),
      pushMessage(message) {
        this.replaceMessage(this.messages.length, message);
      },
      popMessage() {
        this.messages.pop();
      },
      replaceMessage(index, message) {
        this.messages = this.messages.toSpliced(index, 1, structuredClone(message));
        onChange();
      },
    };
    super({ ...options, state, transport: new DefaultChatTransport({ api, headers }) });
  }
}

export function getText(message) {
  return (message?.parts ?? []).filter((part) => part.type === "text").map((part) => part.text).join("|");
}
