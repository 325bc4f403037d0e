"""An OpenAI Agents SDK agent with one tool. Run with the gateway's address; prints what was called and the answer."""

import json
import sys

from agents import Agent, ModelSettings, Runner, function_tool, set_default_openai_client, set_tracing_disabled
from openai import AsyncOpenAI

cities = []


@function_tool
def get_weather(city: str) -> str:
    """The weather in one city"""
    cities.append(city)
    return "17 degrees"


set_tracing_disabled(True)
set_default_openai_client(AsyncOpenAI(base_url=f"{sys.argv[1]}/v1", api_key="unused"))
agent = Agent(
    name="Weather", model="m", tools=[get_weather], model_settings=ModelSettings(temperature=0, max_tokens=60)
)
answer = Runner.run_sync(agent, "What is the weather in Oslo?").final_output
print(json.dumps({"cities": cities, "answer": answer}))
