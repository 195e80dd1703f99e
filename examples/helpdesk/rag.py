"""A RAG function. It needs `pip install openai`.

evenhand run questions.csv --agent rag.py:answer --model scripted/good --max-usd 1
"""

from openai import OpenAI
from search import search


def answer(task):
    contexts = search(task.question)
    prompt = "\n".join(["Answer briefly, from these passages:", *contexts, "", task.question])
    reply = OpenAI().chat.completions.create(model=task.model, messages=[{"role": "user", "content": prompt}])
    return {"answer": reply.choices[0].message.content, "contexts": contexts}
