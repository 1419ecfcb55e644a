import functools
import http.server
import threading

import pytest

from xnn_ml import pretrained


@pytest.fixture(autouse=True)
def model_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained, "cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A web server on this machine, with its ``folder``, its ``url`` and the paths ``asked`` of it."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            host.asked.append(self.path)

        def log_message(self, *_):
            pass

    (folder := tmp_path / "served").mkdir()
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as host:
        host.folder, host.url, host.asked = folder, f"http://127.0.0.1:{host.server_port}", []
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HF_ENDPOINT", host.url)
        threading.Thread(target=host.serve_forever, args=[0.01], daemon=True).start()
        yield host
        host.shutdown()
