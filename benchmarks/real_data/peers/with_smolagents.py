# /// script
# dependencies = ["smolagents[openai]==1.26.2", "openai==3.80.0"]
# ///
from pipe import call_tool, job, record_usage, report_result
from smolagents import LogLevel, OpenAIModel, Tool, ToolCallingAgent


def build_tool(declaration):
    def describe_input(name, field):
        optional = {"nullable": True} if name not in declaration["schema"].get("required", ()) else {}
        kind = field.get("type") or field["anyOf"][0]["type"]
        return (
            {"type": kind, "description": ""}
            | {key: value for key, value in field.items() if key != "anyOf"}
            | optional
        )

    class PipedTool(Tool):
        name = declaration["name"]
        description = declaration["description"]
        output_type = "string"
        inputs = {name: describe_input(name, field) for name, field in declaration["schema"]["properties"].items()}  # noqa: RUF012
        skip_forward_signature_validation = True

        def forward(self, *values, **arguments):
            text, is_error = call_tool(self.name, dict(zip(self.inputs, values, strict=False)) | arguments)
            if is_error:
                raise ValueError(text)
            return text

    return PipedTool()


model = OpenAIModel("local", api_base=job["url"], api_key=job["key"], temperature=0, max_tokens=job["reply_tokens"])
create = model.client.chat.completions.create
model.client.chat.completions.create = lambda **request: record_usage(create(**request))
tools = list(map(build_tool, job["tools"]))
agent = ToolCallingAgent(tools, model, instructions=job["system"], max_steps=job["steps"], verbosity_level=LogLevel.OFF)
report_result(lambda: agent.run(job["prompt"]))
