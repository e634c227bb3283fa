"""nginx with deploy/nginx.conf, changed only in its addresses."""

import subprocess
from contextlib import contextmanager

from tests.support import outside
from tests.support.redis_server import free_port, wait_for_port

_AROUND = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    uwsgi_temp_path temp;
    scgi_temp_path temp;
    include replicas.conf;
}
"""


@contextmanager
def nginx(folder, *origins):
    """Yields the origin that it listens on."""
    program, port = outside.program("nginx", "/usr/sbin/nginx"), free_port()
    addresses = {f"replica-{n}:8089": it.removeprefix("http://") for n, it in enumerate(origins, 1)}
    text = (outside.ROOT / "deploy" / "nginx.conf").read_text("utf-8")
    for old, new in {"listen 8090": f"listen 127.0.0.1:{port}", **addresses}.items():
        assert old in text
        text = text.replace(old, new)
    (folder / "replicas.conf").write_text(text, "utf-8")
    (folder / "nginx.conf").write_text(_AROUND, "utf-8")
    process = subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
    try:
        wait_for_port(port, process)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()
