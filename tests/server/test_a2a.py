"""The A2A route, with requests that the SDK's clients do not send."""

from support.chat_client import ChatClient

from loopbook import Agent, ask_user
from loopbook.testing import ScriptedModel, call

TASK_ID = "first:first"


def call_method(client, method, **params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return client.post("/a2a", json=body, headers={"A2A-Version": "1.0"}).json()


def send_message(client, message_id, part, **fields):
    message = {"messageId": message_id, "role": "ROLE_USER", "parts": [part], **fields}
    return call_method(client, "SendMessage", message=message)


def test_retried_answer_does_not_answer_the_next_question(start_server):
    model = ScriptedModel(call("ask_user", question="Keep it?"), call("ask_user", question="Delete it?"), "Done.")
    alice = ChatClient(start_server(Agent(model, tools=[ask_user])), "alice")
    send_message(alice, "first", {"text": "Hi"})
    message_ids = ["second", "second", "third", "third"]
    responses = [send_message(alice, message_id, {"text": "Yes"}, taskId=TASK_ID) for message_id in message_ids]
    states = [response["result"]["task"]["status"]["state"] for response in responses]
    assert states == ["TASK_STATE_INPUT_REQUIRED"] * 2 + ["TASK_STATE_COMPLETED"] * 2


def test_neither_the_customer_nor_another_principal_approves_a_task(url, journal):
    alice = ChatClient(url, "alice")
    manager = ChatClient(url, "manager")
    send_message(alice, "first", {"text": "refund"})
    [item] = journal.pending()
    approval = {"data": {"id": item.id, "approved": True}}
    assert "can_approve" in send_message(alice, "second", approval, taskId=TASK_ID)["error"]["message"]
    responses = [call_method(manager, method, id=TASK_ID) for method in ("GetTask", "CancelTask", "SubscribeToTask")]
    responses.append(send_message(manager, "second", approval, taskId=TASK_ID))
    assert {response["error"]["message"] for response in responses} == {"Task not found"}
    assert journal.pending() == [item]
