"""LiteLLM and DSPy, which can use it. They share a process because they are slow to load."""

import dspy
import litellm
from driver import CLAUDE, GPT, MESSAGES, QUESTION, drive, way

WITH_USAGE = {"include_usage": True}
claude, gpt = f"anthropic/{CLAUDE}", f"openai/{GPT}"
deployments = [{"model_name": model, "litellm_params": {"model": model}} for model in (claude, gpt)]
router = litellm.Router(deployments, num_retries=2)


class PlainAnswer(dspy.ChatAdapter):
    def parse(self, signature, completion):
        return {"answer": completion}  # the emulator does not write DSPy's field markers


dspy.configure(lm=dspy.LM(claude, cache=False), adapter=PlainAnswer())
predict = dspy.Predict("question -> answer")


@way
def completion():
    litellm.completion(claude, MESSAGES)


@way
def completion_by_openai_s_sdk():
    litellm.completion(gpt, MESSAGES)


@way
async def acompletion():
    await litellm.acompletion(claude, MESSAGES)


@way
async def routed_and_streamed():
    async for _ in await router.acompletion(gpt, MESSAGES, stream=True, stream_options=WITH_USAGE):
        pass


@way
def completion_streamed():
    list(router.completion(claude, MESSAGES, stream=True))


@way
async def routed():
    await router.acompletion(claude, MESSAGES)


@way
def dspy_predict():
    predict(question=QUESTION)


@way
async def dspy_acall():
    await predict.acall(question=QUESTION)


@way
def dspy_to_openai():
    dspy.LM(gpt, cache=False)(QUESTION)


@way
def dspy_through_litellm():
    dspy.LM(claude, cache=False, engine="litellm")(QUESTION)


@way
async def dspy_streamed():
    async for _ in dspy.streamify(predict)(question=QUESTION):
        pass


drive()
