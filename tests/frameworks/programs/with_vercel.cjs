const { anthropic } = require("@ai-sdk/anthropic");
const { openai } = require("@ai-sdk/openai");
const { generateText, streamText } = require("ai");

async function main() {
  const prompt = "Where is my order?";
  for (const model of [anthropic("claude-sonnet-4-6"), openai("gpt-5-mini"), openai.chat("gpt-5-mini")]) {
    await generateText({ model, prompt });
    await streamText({ model, prompt }).text;
  }
}

// After retries, the SDK would throw an AI_RetryError.
main().catch((error) => console.log(error.name, error.message));
