from driver import CLAUDE, GPT, QUESTION, drive, way
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.anthropic import Anthropic
from llama_index.llms.openai import OpenAI

claude, gpt = Anthropic(model=CLAUDE), OpenAI(model=GPT)


@way
def complete():
    gpt.complete(QUESTION)


@way
async def acomplete():
    await claude.acomplete(QUESTION)


@way
def stream_complete():
    list(claude.stream_complete(QUESTION))


@way
async def workflow():
    await FunctionAgent(llm=claude).run(QUESTION)


drive()
