"""answers.json: for each question, the behaviours seen and the servers that have each.

    {"format": 1, "questions": {"http/probe": {"asks": "...", "behaviours": {
        "400-json-error-32600-other-id": {
            "servers": {"python-sdk 1.30.0": ["http"], ...},
            "recorded_from": "python-sdk 1.30.0",
            "answer": {"status": 400, "headers": {}, "framing": "...", "body": "...", "end": "..."}

A server's list holds its set-ups. `answer` is exactly what `recorded_from` sent, in the first of
those, with the placeholders of wire.py. The other servers may word theirs differently.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict

from survey.behaviours import name_of
from survey.questions import QUESTIONS
from survey.wire import Answer

# It is in the package, whose cases replay these answers.
FILE = Path(__file__).resolve().parents[1] / "mcp_sub_server/workloads/common/cases/answers.json"
FORMAT = 1
# This version gives its streams no time to end as it stops, so either can happen.
RACES = {"fastmcp 2.14.7": {"200-sse-cut", "200-sse-ended"}}


class Behaviour(TypedDict):
    servers: dict[str, list[str]]
    recorded_from: str
    answer: Answer


class Question(TypedDict):
    asks: str
    behaviours: dict[str, Behaviour]


Record = dict[str, Question]


def load() -> Record:
    stored = json.loads(FILE.read_bytes())
    if stored["format"] != FORMAT:
        raise ValueError(f"{FILE} has format {stored['format']}, and only {FORMAT} can be read")
    record: Record = stored["questions"]
    return record


def save(record: Record) -> None:
    FILE.write_text(json.dumps({"format": FORMAT, "questions": record}, indent=1) + "\n")


def grouped(answers: dict[tuple[str, str], dict[str, Answer]]) -> Record:
    """Takes the answers of each server and set-up."""
    record: Record = {name: {"asks": asks, "behaviours": {}} for name, asks in QUESTIONS.items()}
    for (server, setup), by_question in answers.items():
        for question, answer in by_question.items():
            first: Behaviour = {"servers": {}, "recorded_from": server, "answer": answer}
            behaviour = record[question]["behaviours"].setdefault(name_of(answer), first)
            behaviour["servers"].setdefault(server, []).append(setup)
    for entry in record.values():
        entry["behaviours"] = dict(sorted(entry["behaviours"].items()))
    return record


def drift(record: Record, server: str, setup: str, answers: dict[str, Answer]) -> Iterator[str]:
    """A line for each question that the server now answers with another behaviour."""
    recorded = {
        question: name
        for question, entry in record.items()
        for name, behaviour in entry["behaviours"].items()
        if setup in behaviour["servers"].get(server, ())
    }
    seen = {question: name_of(answer) for question, answer in answers.items()}
    for question in recorded | seen:
        before, now = recorded.get(question, "not asked"), seen.get(question, "not asked")
        if before != now and not {before, now} <= RACES.get(server, set()):
            yield f"{question}: was {before}, is {now}"
