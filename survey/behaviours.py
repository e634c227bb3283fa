"""Names what a client can tell apart in an answer. Answers with one name are one behaviour.

A name is made of the status, the kind of content, the JSON-RPC response, and how the answer ended
if that is not the usual way: `400-json-error-32600-other-id`. Wording is no part of it.
"""

import json
import re
from contextlib import suppress

from survey.wire import Answer, Message

MODERN = "2026-07-28"
CONTENT = {
    "application/json": "json",
    "text/event-stream": "sse",
    "text/plain": "text",
    "text/html": "html",
    "": "untyped",
}


def media_type(answer: Answer) -> str:
    return answer.get("headers", {}).get("content-type", "").partition(";")[0].strip()


def response_in(answer: Answer) -> Message | None:
    """The JSON-RPC response, with "{{id}}" as its id if that was the request's."""
    body = answer["body"].replace("{{id}}", '"{{id}}"')
    if "status" not in answer:
        texts = body.splitlines()
    elif media_type(answer) == "text/event-stream":
        texts = re.findall(r"^data:(.*)", body, re.MULTILINE)
    else:
        texts = [body]
    for text in texts:
        with suppress(ValueError):
            message = json.loads(text)
            if isinstance(message, dict) and "jsonrpc" in message and "method" not in message:
                return message
    return None


def result_in(answer: Answer) -> Message:
    result: Message = (response_in(answer) or {}).get("result", {})
    return result


def describe(response: Message) -> str:
    if "error" in response:
        kind = f"error-{abs(response['error']['code'])}"
    elif "protocolVersion" in (result := response["result"]):
        kind = f"result-{result['protocolVersion']}"
    elif "supportedVersions" in result:
        kind = "result-modern" if MODERN in result["supportedVersions"] else "result-legacy-only"
    elif any(result.get(key) == [] for key in ("prompts", "resources", "resourceTemplates")):
        kind = "result-empty"
    else:
        kind = "result"
    if "id" not in response:
        return f"{kind}-no-id"
    return kind + {"{{id}}": "", None: "-null-id"}.get(response["id"], "-other-id")


def name_of(answer: Answer) -> str:
    response, end = response_in(answer), answer["end"]
    if answer.get("status") is None:
        return describe(response) if response else {"open": "silence"}.get(end, end)
    content = media_type(answer)
    has_content = answer["body"] or content == "text/event-stream"
    parts = [str(answer["status"]), CONTENT.get(content, content) if has_content else "empty"]
    if response:
        parts.append(describe(response))
    if end != "complete":
        parts.append(end)
    elif content == "text/event-stream" and not response:
        parts.append("ended")
    return "-".join(parts)
