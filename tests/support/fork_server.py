"""A Python that has done a program's imports, and forks a run of the program for each request.

    python [OPTION]... fork_server.py SOCKET_FD SEARCH_PATH MODULE...

warm_starts.py is the other end. Each run is forked twice, so that it is an orphan for the test's
process to adopt.
"""

import gc
import marshal
import os
import runpy
import socket
import sys
from importlib import import_module

MAX_REQUEST_BYTES = 2**17


def serve(tests):
    """Returns in each run, with its command line. The server itself exits when the tests do."""
    tests.send(b"ready")
    while True:
        request, streams, *_ = socket.recv_fds(tests, MAX_REQUEST_BYTES, 3)
        if not request:
            os._exit(0)
        pid_reader, pid_writer = os.pipe()
        go_between = os.fork()
        if go_between == 0:
            if os.fork() != 0:
                os._exit(0)
            words = become(streams, **marshal.loads(request))
            os.write(pid_writer, b"%d" % os.getpid())
            tests.close()
            for descriptor in (pid_reader, pid_writer, *streams):
                os.close(descriptor)
            return words
        for descriptor in (pid_writer, *streams):
            os.close(descriptor)
        os.waitpid(go_between, 0)
        tests.send(os.read(pid_reader, 16) or b"failed")
        os.close(pid_reader)


def become(streams, words, env, cwd, start_new_session):
    if start_new_session:
        os.setsid()
    os.chdir(cwd)
    os.environb.clear()
    os.environb.update(env)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    return [os.fsdecode(word) for word in words]


def run(words):
    """As `python -m MODULE ...` or `python SCRIPT ...` does."""
    if words[0] == "-m":
        sys.path[0], sys.argv = os.getcwd(), words[1:]
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        sys.path[0], sys.argv = os.path.dirname(words[0]), words
        with open(words[0], "rb") as script:
            code = compile(script.read(), words[0], "exec")
        exec(code, {"__name__": "__main__", "__file__": words[0]})


if __name__ == "__main__":
    socket_fd, search_path, *modules = sys.argv[1:]
    if not sys.flags.safe_path:
        del sys.path[0]  # this folder
    sys.path.insert(0, search_path)
    gc.disable()
    for module in modules:
        import_module(module)
    # A collection in a run would write to every object, and so copy every page.
    gc.freeze()
    gc.enable()
    run(serve(socket.socket(fileno=int(socket_fd))))
