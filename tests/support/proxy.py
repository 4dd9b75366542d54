"""nginx from conda-forge, ending TLS on loopback with the settings that the manual gives."""

import re
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.servers import Server, free_port, install

MANUAL = Path(__file__).parents[2] / "docs"
CONFIGURATION = """
daemon off;
user root;  # or it looks for a group that Debian lacks. Other users get a warning
master_process off;
pid nginx.pid;
events {{}}
http {{
  access_log off;
  client_body_temp_path temporary;
  proxy_temp_path temporary;
  fastcgi_temp_path temporary;
  uwsgi_temp_path temporary;
  scgi_temp_path temporary;
  server {{
    listen 127.0.0.1:{port} ssl;
    ssl_certificate certificate.pem;
    ssl_certificate_key key.pem;
    {location}
  }}
}}
"""


@contextmanager
def tls_proxy(url):
    """Gives the HTTPS address that leads to this one."""
    manual = "".join(page.read_text() for page in MANUAL.rglob("*.md"))
    [location] = re.findall(r"```nginx\n(.*?)```", manual, re.DOTALL)
    with tempfile.TemporaryDirectory(prefix="reidloop-proxy-") as folder:
        root, port = Path(folder), free_port()
        install(root / "prefix", ["nginx", "openssl"])
        certify = "req -x509 -newkey rsa:2048 -noenc -subj /CN=127.0.0.1 -keyout key.pem -out certificate.pem"
        subprocess.run(
            [root / "prefix/bin/openssl", *certify.split()], cwd=root, check=True, capture_output=True
        )
        location = location.replace("http://127.0.0.1:8000", url)
        (root / "nginx.conf").write_text(CONFIGURATION.format(port=port, location=location))
        command = [root / "prefix/sbin/nginx", "-p", root, "-c", "nginx.conf", "-e", "stderr"]
        server = Server(
            "nginx",
            lambda: subprocess.Popen(command),
            lambda: socket.create_connection(("127.0.0.1", port)).close(),
        )
        try:
            server.wait()
            yield f"https://127.0.0.1:{port}"
        finally:
            server.stop()
