"""An HTTP service that answers with the best passage, and calls no model.

uvicorn service:app --port 8000
evenhand run questions.csv --agent http://127.0.0.1:8000/ask --grader contains
"""

from fastapi import FastAPI
from search import search

app = FastAPI()


@app.post("/ask")
def ask(row: dict):
    return {"answer": search(row["question"])[0]}
