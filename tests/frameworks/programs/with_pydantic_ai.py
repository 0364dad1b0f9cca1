from driver import CLAUDE, GPT, QUESTION, drive, way
from pydantic_ai import Agent

claude, gpt = f"anthropic:{CLAUDE}", f"openai:{GPT}"


@way
def run_sync():
    Agent(claude).run_sync(QUESTION)


@way
async def run():
    await Agent(gpt).run(QUESTION)


@way
async def run_stream():
    async with Agent(claude).run_stream(QUESTION) as result:
        await result.get_output()


drive()
