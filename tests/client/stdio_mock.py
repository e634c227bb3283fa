"""A stdio server with the one quirk that its argument names. A read gives what it has heard."""

import json
import os
import signal
import sys
import time

quirk = sys.argv[1]
heard = []


def write(data, out=sys.stdout):
    out.buffer.write(data)
    out.flush()


def answer(request, **result):
    message = {"jsonrpc": "2.0", "id": request["id"], "result": result}
    line = json.dumps(message, ensure_ascii=False).encode() + b"\r\n"
    if quirk == "noisy":
        write(b"\xff" * 2**18, sys.stderr)
        write(b"starting\n\n\xff\n[]\n")
        before, mark, after = line.partition("é".encode()[:1])
        write(before + mark)
        time.sleep(0.01)
        line = after
    write(line)


for line in sys.stdin.buffer:
    message = json.loads(line)
    method, params = message.get("method"), message.get("params", {})
    heard.append([method, params.get("requestId", message.get("id"))])
    if method == "server/discover" and quirk == "exits-on-probe":
        sys.exit(1)
    elif method == "server/discover" and quirk != "ignores-probe":
        answer(message, supportedVersions=["2026-07-28"], capabilities={})
    elif method == "initialize":
        info = {"name": "mock", "version": "1"}
        answer(
            message, protocolVersion="2024-11-05", capabilities={"resources": {}}, serverInfo=info
        )
    elif method == "subscriptions/listen":
        params["_meta"] = {"io.modelcontextprotocol/subscriptionId": message["id"]}
        method = "notifications/subscriptions/acknowledged"
        print(json.dumps({"jsonrpc": "2.0", "method": method, "params": params}), flush=True)
    elif params.get("uri") == "do:notify":
        first, second = (it for method, it in heard if method == "subscriptions/listen")
        print(json.dumps({"jsonrpc": "2.0", "id": "server-1", "method": "ping"}))
        for tag in (None, 99, str(first), second, first):
            update = {"uri": f"test://doc/{json.dumps(tag).replace(chr(34), '~')}"}
            if tag:
                update["_meta"] = {"io.modelcontextprotocol/subscriptionId": tag}
            method = "notifications/resources/updated"
            print(json.dumps({"jsonrpc": "2.0", "method": method, "params": update}), flush=True)
        answer(message, contents=[])
    elif params.get("uri") == "do:exit":
        sys.exit("out of cheese")
    elif params.get("uri") == "do:overflow":
        write(b"x" * 33 * 2**20)
    elif method == "resources/read":
        text = json.dumps({"heard": heard, "pid": os.getpid(), "é": 1}, ensure_ascii=False)
        answer(message, contents=[{"uri": params["uri"], "text": text}])

if quirk == "stays":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    time.sleep(60)
