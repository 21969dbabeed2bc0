"""A local S3-compatible server."""

import threading

import boto3
import pytest
import requests
from moto.server import DomainDispatcherApplication, create_backend_app
from s3fs import S3FileSystem
from werkzeug import Request
from werkzeug.serving import WSGIRequestHandler, make_server


class QuietHandler(WSGIRequestHandler):
    def log(self, *_):
        pass


class S3Application:
    """moto, with a hook before each request. A response that `intercept` returns replaces moto's."""

    def __init__(self):
        self.intercept = lambda request: None
        self._moto, self._mutex = DomainDispatcherApplication(create_backend_app), threading.Lock()

    def __call__(self, environ, start_response):
        if response := self.intercept(Request(environ, populate_request=False)):
            return response(environ, start_response)
        with self._mutex:  # S3 evaluates a condition and writes atomically, and moto does not.
            return self._moto(environ, start_response)


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    """A boto3 bucket named `store`. Its `application` is the server's `S3Application`."""
    server = make_server("127.0.0.1", 0, S3Application(), threaded=True, request_handler=QuietHandler)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    settings = {"ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}", "DEFAULT_REGION": "us-east-1"}
    for name, value in {
        **settings,
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "test",
        "EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path / "cache"))
    S3FileSystem.clear_instance_cache()
    resource = boto3.resource("s3").create_bucket(Bucket="store")
    resource.application = server.app
    yield resource
    requests.post(f"{settings['ENDPOINT_URL']}/moto-api/reset")
    server.shutdown()
