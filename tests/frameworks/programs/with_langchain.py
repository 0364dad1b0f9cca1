import asyncio

from driver import CLAUDE, GPT, MESSAGES, QUESTION, drive, way
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

import cachebill

claude, gpt = ChatAnthropic(model=CLAUDE), ChatOpenAI(model=GPT, stream_usage=True)
chain = ChatPromptTemplate([("user", "{question}")]) | claude | StrOutputParser()
agent = create_agent(claude)


@way
def invoke():
    claude.invoke(QUESTION)


@way
async def ainvoke():
    await gpt.ainvoke(QUESTION)


@way
def stream():
    list(gpt.stream(QUESTION))


@way
async def astream_chain():
    async for _ in chain.astream({"question": QUESTION}):
        pass


@way
def batch_chain():
    chain.batch([{"question": QUESTION}] * 2)


@way
async def abatch_chain():
    await chain.abatch([{"question": QUESTION}] * 2)


@way
def agent_invoke():
    agent.invoke({"messages": MESSAGES})


@way
async def agent_astream():
    async for _ in agent.astream({"messages": MESSAGES}, stream_mode="messages"):
        pass


@way
async def events_beside_another_customer():
    async def other():
        with cachebill.tags(way="other"):
            await asyncio.sleep(100)

    waiting = asyncio.create_task(other())
    try:
        async for _ in agent.astream_events({"messages": MESSAGES}):
            pass
    finally:
        waiting.cancel()


@way
async def graph_with_a_sync_node():
    def answer(state):
        return {"messages": gpt.invoke(state["messages"])}

    graph = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()
    await graph.ainvoke({"messages": MESSAGES})


drive()
