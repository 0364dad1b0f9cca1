from agents import Agent, Runner
from driver import GPT, QUESTION, drive, way

agent = Agent(name="support", model=GPT)


@way
async def run():
    await Runner.run(agent, QUESTION)


@way
async def run_streamed():
    async for _ in Runner.run_streamed(agent, QUESTION).stream_events():
        pass


@way
def run_sync():
    Runner.run_sync(agent, QUESTION)


drive()
