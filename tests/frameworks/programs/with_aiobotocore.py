import json

from aiobotocore.session import get_session
from driver import CLAUDE, MESSAGES, QUESTION, drive, way

MODEL = f"global.anthropic.{CLAUDE}"
CONVERSE = {"modelId": MODEL, "messages": [{"role": "user", "content": [{"text": QUESTION}]}]}
BODY = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 99, "messages": MESSAGES})
session = get_session()


@way
async def converse():
    async with session.create_client("bedrock-runtime") as client:
        await client.converse(**CONVERSE)


@way
async def converse_stream():
    async with session.create_client("bedrock-runtime") as client:
        async for _ in (await client.converse_stream(**CONVERSE))["stream"]:
            pass


@way
async def invoke_model():
    async with session.create_client("bedrock-runtime") as client:
        await (await client.invoke_model(modelId=MODEL, body=BODY))["body"].read()


drive()
