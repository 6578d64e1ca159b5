"""Posts requests of the AI SDK's protocol, for tests of what no standard client would send."""

import json
import uuid

import httpx


class ChatClient(httpx.Client):
    def __init__(self, url, principal_id, chat_id="chat"):
        super().__init__(base_url=url, headers={"authorization": f"Bearer {principal_id}"}, timeout=30)
        self.chat_id = chat_id

    def post_messages(self, *messages, **fields):
        return self.post("/chat", json={"id": self.chat_id, "messages": messages, **fields})

    def send_text(self, text):
        return parse_events(self.post_messages(build_user_message(text)).text)

    def open_stream(self, text):
        return self.stream("POST", "/chat", json={"id": self.chat_id, "messages": [build_user_message(text)]})

    def get_history(self):
        return self.get(f"/chat/{self.chat_id}").json()

    def post_part_changes(self, **changes):
        """Post the stored reply, with `changes` applied to its last part."""
        message = self.get_history()["messages"][-1]
        message["parts"][-1] |= changes
        return self.post_messages(message)

    def post_approval(self):
        approval = self.get_history()["messages"][-1]["parts"][-1]["approval"]
        return self.post_part_changes(state="approval-responded", approval=approval | {"approved": True})


def build_user_message(text):
    return {"id": uuid.uuid4().hex, "role": "user", "parts": [{"type": "text", "text": text}]}


def parse_events(body):
    return [json.loads(line.removeprefix("data: ")) for line in body.splitlines() if line.startswith("data: {")]


def join_text(events):
    return "".join(event["delta"] for event in events if event["type"] == "text-delta")


def read_until(lines, text):
    assert any(text in line for line in lines), f"The stream ended without {text!r}"
