# /// script
# dependencies = ["pydantic-ai-slim[openai]==2.85.0", "openai==3.80.0"]
# ///
from openai import AsyncOpenAI
from pipe import call_tool, job, record_usage, report_result
from pydantic_ai import Agent, ModelRetry, Tool, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


def build_tool(declaration):
    def call(**arguments):
        text, is_error = call_tool(declaration["name"], arguments)
        if is_error:
            raise ModelRetry(text)
        return text

    return Tool.from_schema(call, declaration["name"], declaration["description"], declaration["schema"])


async def create_and_record_usage(**request):
    return record_usage(await create(**request))


client = AsyncOpenAI(base_url=job["url"], api_key=job["key"])
create = client.chat.completions.create
client.chat.completions.create = create_and_record_usage
agent = Agent(
    OpenAIChatModel("local", provider=OpenAIProvider(openai_client=client)),
    instructions=job["system"],
    tools=list(map(build_tool, job["tools"])),
    retries=job["steps"],
    model_settings={"temperature": 0, "max_tokens": job["reply_tokens"]},
)
report_result(lambda: agent.run_sync(job["prompt"], usage_limits=UsageLimits(request_limit=job["steps"])).output)
