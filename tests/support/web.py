"""A file server on loopback."""

import base64
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serving(folder, password=None, cut_short=False, on_request=lambda path: None):
    """Yields its URL. The password is taken by basic authentication, or as `/t/PASSWORD/`."""

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            basic = "Basic " + base64.b64encode(f"user:{password}".encode()).decode()
            if password and self.headers["Authorization"] != basic and not self.path.startswith(f"/t/{password}/"):
                return self.send_error(401)
            self.path = self.path.removeprefix(f"/t/{password}")
            on_request(self.path)
            return super().send_head()

        def copyfile(self, source, target):
            target.write(source.read(20 if cut_short else -1))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
