"""Each route asks a model in another way, with the customer of the request as its question."""

from typing import Annotated

from driver import CLAUDE
from fastapi import BackgroundTasks, Depends, FastAPI, Header
from fastapi.responses import StreamingResponse
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic

import cachebill

model = ChatAnthropic(model=CLAUDE)
agent = create_agent(model)
app = FastAPI()


@app.middleware("http")
async def pass_on(request, call_next):  # which moves each request to a task of its own
    return await call_next(request)


app.add_middleware(cachebill.TagMiddleware, tags=lambda scope: {"route": scope["path"][1:]})


def log_in(x_customer: Annotated[str, Header()]):  # FastAPI runs it in a thread, in a copy of the context
    cachebill.tag_request(customer=x_customer)
    return x_customer


Customer = Annotated[str, Depends(log_in)]


@app.get("/sync")
def sync(customer: Customer):
    model.invoke(customer)


@app.get("/sync_stream")
def sync_stream(customer: Customer):
    return StreamingResponse(chunk.text for chunk in model.stream(customer))


@app.get("/agent_call")
async def agent_call(customer: Customer):
    await agent.ainvoke({"messages": customer})


@app.get("/agent_stream")
async def agent_stream(customer: Customer):
    chunks = agent.astream({"messages": customer}, stream_mode="messages")
    return StreamingResponse(chunk.text async for chunk, _ in chunks)


@app.get("/agent_events")
async def agent_events(customer: Customer):
    return StreamingResponse(event["event"] async for event in agent.astream_events({"messages": customer}))


@app.get("/background")
async def background(customer: Customer, tasks: BackgroundTasks):
    async def later():
        await model.ainvoke(customer)

    tasks.add_task(later)
