from click.testing import CliRunner
from support.strict.fixtures import protocol, start_server

from loopbook.cli.smoke import smoke
from loopbook.testing import Reply, call

__all__ = ["protocol", "start_server"]


def reply_correctly(request):
    """Simulate a model that follows each prompt."""
    messages = request["messages"]
    names = [tool["function"]["name"] for tool in request["tools"]]
    if not names:
        return "Green." if messages[-1].get("media") else "Ready."
    if messages[-1]["role"] == "user":
        return [
            call("count_stock", item=item) for item in ("bolts", "nuts", "washers") if item in messages[-1]["content"]
        ]
    counts = [message["content"] for message in messages if message["role"] == "tool"]
    return call("final_answer", item="nuts", count=counts[0]) if "final_answer" in names else " ".join(counts)


def invoke_smoke(server, *arguments, **env):
    result = CliRunner(env=server.env | env).invoke(smoke, arguments, standalone_mode=False, catch_exceptions=False)
    return result.return_value, result.output


def test_smoke_passes_on_a_working_service(start_server, protocol):
    def build_reply(request):
        if b"Say hello." not in server.bodies[-1]:
            return reply_correctly(request)
        is_tool_chosen = server.bodies[-1].count(b"count_stock") > 1  # its declaration has the other occurrence
        return call("count_stock", item="nuts") if is_tool_chosen and b"nuts" not in server.bodies[-1] else "Hello."

    server = start_server(protocol, build_reply)
    status, output = invoke_smoke(server, "--image", "--temperature", "1", "--reasoning-effort", "low")
    assert status == 0 and "9 of 9 passed" in output and "cost $0.0" in output, output


def test_smoke_fails_a_model_that_fabricates_answers(start_server):
    status, output = invoke_smoke(start_server("anthropic", lambda request: "Ready: 7 in stock."))
    assert status == 1 and "1 of 6 passed" in output and "loopbook show" in output


def test_smoke_names_a_refused_feature(start_server):
    def refuse_stream_options(_):
        return Reply("Unknown: stream_options", status=400) if b"stream_options" in server.bodies[-1] else "Ready."

    server = start_server("openai-chat", refuse_stream_options)
    assert "refused these optional features: stream_options\n" in invoke_smoke(server)[1]


def test_smoke_fails_a_web_search_without_citations(start_server):
    status, output = invoke_smoke(start_server("openai", lambda request: "Ready."), "--web-search")
    assert status == 1 and "web search: the answer has no citations" in output


def test_smoke_stops_after_one_request_with_an_invalid_key(start_server):
    server = start_server("anthropic", reply_correctly)
    status, output = invoke_smoke(server, ANTHROPIC_API_KEY="wrong")
    assert (status, len(server.bodies)) == (1, 1) and "Check the API key." in output
