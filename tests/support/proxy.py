"""An nginx reverse proxy that serves a test server under a path prefix."""

import shutil
import subprocess
from contextlib import contextmanager

from support import skip_missing_prerequisite
from support.server import find_free_port, is_listening, wait_until

CONFIG_TEMPLATE = """
daemon off;
master_process off;
pid {directory}/nginx.pid;
events {{}}
http {{
    access_log off;
    {temp_paths}
    server {{
        listen 127.0.0.1:{port};
        client_max_body_size 0;
        location {prefix}/ {{ proxy_pass {upstream}/; }}
    }}
}}
"""


@contextmanager
def run_proxy(directory, server, prefix):
    """Yield the proxied URL of `server`'s root. nginx strips `prefix` before forwarding."""
    nginx = shutil.which("nginx") or shutil.which("/usr/sbin/nginx") or skip_missing_prerequisite("needs nginx")
    port = find_free_port()
    modules = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temp_paths = "".join(f"{module}_temp_path {directory}/{module};" for module in modules)
    text = CONFIG_TEMPLATE.format(
        directory=directory, temp_paths=temp_paths, port=port, prefix=prefix, upstream=server.url
    )
    (directory / "nginx.conf").write_text(text)
    with subprocess.Popen([nginx, "-e", "stderr", "-c", directory / "nginx.conf"]) as process:
        try:
            wait_until(lambda: _is_ready(process, port))
            yield f"http://127.0.0.1:{port}{prefix}"
        finally:
            process.terminate()


def _is_ready(process, port):
    assert process.poll() is None, f"nginx exited with code {process.returncode}"
    return is_listening(port)
