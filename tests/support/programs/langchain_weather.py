"""A LangChain agent with one tool. Run with the gateway's address; prints what was called and the answer."""

import json
import sys

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

cities = []


def get_weather(city: str) -> str:
    """The weather in one city"""
    cities.append(city)
    return "17 degrees"


model = ChatOpenAI(base_url=f"{sys.argv[1]}/v1", api_key="unused", model="m", temperature=0, max_tokens=60)
state = create_agent(model, [get_weather]).invoke({"messages": [("user", "What is the weather in Oslo?")]})
print(json.dumps({"cities": cities, "answer": state["messages"][-1].text}))
