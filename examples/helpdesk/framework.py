"""An agent on Pydantic AI, with the search as its tool. It needs `pip install 'pydantic-ai-slim[openai]'`.

evenhand run questions.csv --agent framework.py:answer --model scripted/good --max-usd 1
"""

from pydantic_ai import Agent
from search import search

agent = Agent(instructions="Answer briefly, from the shop's documents.", tools=[search])


async def answer(task):
    result = await agent.run(task.question, model=f"openai-chat:{task.model}")
    return result.output
