"""Pastes in the shapes that bug reports have. Each shows one fault, and `check` has to name it."""

import json

import pytest

from mcp_sub_server.protocol.jsonrpc import request, result
from mcp_sub_server.rules.captures import reader
from mcp_sub_server.web.viewer import saved
from tests.rules.frames import entries, found, handshake, notes

HELLO, WELCOME, READY = map(json.dumps, handshake())
LIST, LISTED = json.dumps(request(1, "tools/list")), json.dumps(result(1, {"tools": []}))
HEADERS = "-H 'Content-Type: application/json' -H 'Accept: application/json, text/event-stream'"
TIME = "2026-03-04T05:06:07.890Z"
ON_STDOUT = "the server wrote something other than JSON-RPC to stdout"

PASTES = {
    "curl with its heads": f"""\
Send the notification:

```
curl -D - -X POST http://localhost:7000/mcp \\
  {HEADERS} \\
  --data '{READY}'
```
```
HTTP/2 200
content-type: text/event-stream
```
""",
    "a frame, prose and a head": f"""\
My client posts

```json
{READY}
```

and back comes

```http
HTTP/1.1 200 OK
Content-Type: application/json

{{"jsonrpc":"2.0","result":{{}}}}
```
""",
    "a host's log with a stack": f"""\
{TIME} [jars] [info] Message from client: {HELLO} {{ metadata: undefined }}
{TIME} [jars] [error] Unexpected token 'L', "Loading ja"... is not valid JSON {{
  metadata: {{
    stack: `SyntaxError: Unexpected token 'L', "Loading ja"... is not valid JSON\\n` +
      '    at JSON.parse (<anonymous>)'
  }}
}}
{TIME} [jars] [info] Message from server: {WELCOME} {{ metadata: undefined }}
""",
    "a host's log with no frame": f"""\
{TIME} [error] Error in MCP connection to server jars: SyntaxError: Unexpected token '>', \
"> jars@1.0"... is not valid JSON
    at JSON.parse (<anonymous>)
""",
    "a Python client's traceback": """\
Failed to parse JSONRPC message from server
Traceback (most recent call last):
  File "client.py", line 9, in stdout_reader
pydantic_core._pydantic_core.ValidationError: 1 validation error for JSONRPCMessage
  Invalid JSON: expected value at line 1 column 1 [type=json_invalid, input_value='Jars ready', \
input_type=str]
""",
    "a host's dialog": """\
This pops up at each start:

MCP jars: Unexpected non-whitespace character after JSON at position 4 (line 1 column 5)
""",
    "an answer to a notification": f"""\
  Write these to its stdin:

  {HELLO}
  {READY}

  What I see after the second
  {{"jsonrpc":"2.0","id":null,"error":{{"code":-32601,"message":"unknown method"}}}}

  Expected: silence
""",
    "curl, and an answer with a comment": f"""\
curl -N -X POST http://localhost:7000/mcp/ \\\x20
  {HEADERS} \\
  -d '{{"jsonrpc":"2.0","id":"7","method":"tools/list"}}' # it's a string

Response:

{{
    "jsonrpc": "2.0",
    "id": 7,  # a number
    "result": {{"tools": []}}
}}
""",
    "a pipe, and a shortened answer": f"""\
$ printf '%s\\n' '{HELLO}' | jars 2>/dev/null
{{"jsonrpc":"2.0","id":9,"result":{{ ... }}}}      # not the id that I sent
""",
    "a result alone": """\
The list comes out like this, and the host drops it.
```json
{"jsonrpc":"2.0","result":{"tools":[{"name":"a","inputSchema":{"type":"object","properties":[]}}]},"id":2}
```
""",
    "actual and expected": """\
A tool that fails gives:
```
{"jsonrpc": "2.0", "id": 4, "result": {"content": [{"type": "failure", "text": "no jar"}]}}
```

Expected response:
```
{"jsonrpc": "2.0", "id": 4, "result": {"content": [{"type": "text", "text": "no jar"}]}}
```
""",
}
# The errors, and a part of the first note.
NAMED = {
    "curl with its heads": (["9 http.accepted-202"], ""),
    "a frame, prose and a head": (["13 rpc.schema"], "a notification must get 202"),
    "a host's log with a stack": (["2 json.syntax"], ON_STDOUT),
    "a host's log with no frame": (["1 json.syntax"], ON_STDOUT),
    "a Python client's traceback": (["1 json.syntax"], ON_STDOUT),
    "a host's dialog": (["3 json.syntax"], ON_STDOUT),
    "an answer to a notification": (["7 rpc.schema", "7 rpc.reply?"], ""),
    "curl, and an answer with a comment": (["7 rpc.reply"], 'tools/list (id "7") got no answer'),
    "a pipe, and a shortened answer": (["2 -"], "its id, 9, is that of no request"),
    "a result alone": (["3 -"], "inputSchema.properties: expected object, got []"),
    "actual and expected": (["3 -"], "it is invalid: $.result.content[0].type"),
}


@pytest.mark.parametrize("shape", PASTES)
def test_the_fault_in_a_paste_is_named_and_nothing_else(shape):
    problems, note = NAMED[shape]
    assert found(PASTES[shape]) == found(PASTES[shape].replace("  ", "\xa0 ")) == problems
    assert note in "".join(notes(PASTES[shape])[:1])
    assert json.dumps(note)[1:-1] in json.dumps(saved.read(PASTES[shape].encode())["traces"])


@pytest.mark.parametrize(
    "text",
    [
        f"{LIST}\nand after a while\n{LISTED}\n",
        f"{WELCOME}\n\nA little later it sends this\n\n{LISTED}\n",
        f"```\nPOST /mcp HTTP/1.1\nHost: a\n```\n```\n{LIST}\n{LISTED}\n```\n",
        f"{LIST}\n```\nHTTP/1.1 200 OK\nContent-Type: application/json\n```\n{LISTED}\n",
        f"    HTTP/1.1 200 OK\n    Content-Type: application/json\n\n{WELCOME}\nNext\n{READY}\n",
        f"{LIST}\nI get\n{LISTED}\n**Expected:**\n{LISTED}\n",
    ],
    ids=range(6),
)
def test_what_a_person_wrote_around_the_frames_is_no_error(text):
    assert [(entry.checked.problems, entry.checked.notes) for entry in entries(text)] == [
        ([], [])
    ] * 2


def test_text_that_was_passed_over_and_a_logged_error_get_a_warning():
    text = f"{LIST}\n{LISTED}\n{TIME} [error] Request timed out\n"
    passed_over, error = reader.read(text.encode()).warnings
    assert "passed over, from line 3 on" in passed_over
    assert error == "line 3 reports an error: Request timed out"


def test_a_pasted_frame_that_lacks_jsonrpc_is_invalid():
    assert found(f'{LIST}\nand then\n{{"id":1,"result":{{"tools":[]}}}}\n') == ["3 rpc.schema"]


@pytest.mark.parametrize(
    ("line", "got"),
    [
        ("""[error] [jars] Unexpected token 'x', "xyz"... is not valid JSON""", '"xyz"'),
        ('[warning] Failed to parse message: "Building...\\n"', '"Building..."'),
        # These are about other JSON: from the server's stderr, an error page, and a tool's result.
        ("""SyntaxError: Unexpected token 'x', "xyz"... is not valid JSON""", None),
        ("""[error] [jars] Unexpected token '<', "<!DOCTYPE "... is not valid JSON""", None),
        ('{"text": "[error] [jars] Unexpected token x in JSON at position 0"}', None),
    ],
    ids=range(5),
)
def test_only_the_hosts_own_complaint_is_taken_for_stray_output(line, got):
    text = f"[jars] from client: {LIST}\n{line}\n[jars] from server: {LISTED}\n"
    problems = [problem.got for entry in entries(text) for problem in entry.checked.problems]
    assert problems == ([got] if got else [])


def curl(body, options=HEADERS, url="https://a.example/mcp"):
    return f"$ curl -si {url} {options} -d '{body}'\n"


OK, ACCEPTED = "HTTP/2 200\ncontent-type: application/json\n\n", "HTTP/2 202\n\n"
QUOTED = json.dumps(READY)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (curl(READY) + OK, ["2 http.accepted-202"]),
        (curl(READY, url='"$MCP_URL"') + OK, ["2 http.accepted-202"]),
        (
            f"C:\\> curl.exe -i localhost:1/mcp ^\n {HEADERS} -d {QUOTED}\n{OK}",
            ["3 http.accepted-202"],
        ),
        (curl(LIST) + ACCEPTED, ["2 http.reply-type"]),
        (curl(LIST, "-H 'Content-Type: application/json'") + OK + LISTED, ["1 c.accept"]),
        (curl(READY) + "HTTP/1.1 200 Connection established\n\n" + ACCEPTED, []),
        (curl(READY, url="https://a.example/m?sessionId=1") + OK, []),
        # Each command is an exchange of its own, so it may use an id again.
        ((curl(LIST) + LISTED + "\n") * 2, []),
        # The headers are unknown, or it is unknown which command a head answers.
        (curl(LIST, '"${HEADERS[@]}"') + OK + LISTED, []),
        (curl(LIST, '-H "$ACCEPT"') + OK + LISTED, []),
        (curl(LIST) + curl(READY) + OK + LISTED + "\n" + ACCEPTED, []),
    ],
    ids=range(11),
)
def test_a_curl_command_gives_the_requests_head(text, said):
    assert found(text) == said
