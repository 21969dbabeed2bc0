"""The directory lock, on the S3 test server and on a local filesystem."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest
from botocore.exceptions import EndpointConnectionError
from werkzeug import Response

from rayground import storage
from rayground.errors import UserError
from rayground.runtime import lease

EXPIRED = {"id": "expired", "host": "another-host", "pid": 1, "born": 0}
SUCCESSOR = {**EXPIRED, "id": "successor"}


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    for name, seconds in {"BEAT_SECONDS": 0.05, "POLL_SECONDS": 0.02}.items():
        monkeypatch.setattr(lease, name, seconds, raising=False)


@pytest.fixture
def s3_directory(bucket):
    return storage.locate("s3://store/run")


@pytest.fixture(params=["s3", "local"])
def directory(request, tmp_path):
    return request.getfixturevalue("s3_directory") if request.param == "s3" else storage.locate(tmp_path / "run")


def build_error_response(request, status, code=None):
    request.get_data()
    return Response(f"<Error><Code>{code}</Code></Error>" if code else "", status)


def test_a_second_job_is_refused_until_the_first_releases_the_lock(directory):
    with lease.leased(directory):
        with pytest.raises(UserError, match="another job"), lease.leased(directory):
            pass
        assert lease.is_held(directory)
    assert not lease.is_held(directory) and not (directory / lease.LOCK).exists()


@pytest.mark.parametrize(("status", "code"), [(412, None), (409, "ConditionalRequestConflict")])
def test_each_form_of_refusal_is_a_conflict(bucket, s3_directory, status, code):
    refusals = [status]
    bucket.application.intercept = lambda request: (
        request.method == "PUT" and refusals and build_error_response(request, refusals.pop(), code)
    )
    with lease.leased(s3_directory):
        assert lease.is_held(s3_directory) and not refusals


def test_other_store_errors_are_raised(bucket, s3_directory):
    with pytest.raises(FileNotFoundError), lease.leased(storage.locate("s3://missing/run")):
        pass
    bucket.application.intercept = lambda request: (
        request.method == "PUT" and build_error_response(request, 403, "AccessDenied")
    )
    with pytest.raises(PermissionError), lease.leased(s3_directory):
        pass


def test_one_of_two_drivers_takes_over_an_expired_lock(bucket, s3_directory, monkeypatch):
    storage.write_json(s3_directory / lease.LOCK, EXPIRED)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0)
    barrier, acquired, finished = threading.Barrier(2), threading.Event(), threading.Event()
    conditions = []

    def order_takeovers(request):
        """Both drivers see the expired lock. The second takeover reaches the store once the first has the lock."""
        if request.method in ("PUT", "DELETE"):
            condition = request.headers.get("If-Match") or request.headers.get("If-None-Match")
            conditions.append(condition)
            if condition != "*" and len(conditions) <= 2 and barrier.wait(60):
                acquired.wait(60)
                monkeypatch.setattr(lease, "EXPIRY_SECONDS", 60)

    def run_driver():
        with lease.leased(s3_directory):
            if not acquired.is_set():
                acquired.set()
                finished.wait(60)

    bucket.application.intercept = order_takeovers
    monkeypatch.setattr(lease._thread, "interrupt_main", finished.set)
    with ThreadPoolExecutor(2) as threads:
        drivers = as_completed([threads.submit(run_driver) for _ in range(2)])
        refusal = next(drivers).exception()
        finished.set()
        assert isinstance(refusal, UserError) and "another job" in str(refusal)
        assert next(drivers).exception() is None
    assert all(conditions) and not list(bucket.objects.all())


@pytest.mark.parametrize("method", ["PUT", "DELETE"])
def test_a_late_heartbeat_or_release_leaves_the_successors_lock(bucket, s3_directory, monkeypatch, method):
    interrupted = threading.Event()
    monkeypatch.setattr(lease._thread, "interrupt_main", interrupted.set)

    def take_over(request):
        if request.method == method:
            bucket.application.intercept = lambda _: None
            bucket.put_object(Key="run/lock.json", Body=json.dumps(SUCCESSOR))

    with lease.leased(s3_directory):
        bucket.application.intercept = take_over
        assert method == "DELETE" or interrupted.wait(20)
    assert storage.read_json(s3_directory / lease.LOCK) == SUCCESSOR


def test_heartbeats_continue_after_a_connection_error(bucket, s3_directory, monkeypatch):
    errors, renewed = [EndpointConnectionError(endpoint_url="store")], threading.Event()
    cat_file = s3_directory.fs.cat_file

    def fail_once(path):
        if errors:
            raise errors.pop()
        return cat_file(path)

    with lease.leased(s3_directory):
        monkeypatch.setattr(s3_directory.fs, "cat_file", fail_once)
        bucket.application.intercept = lambda request: request.method == "PUT" and not errors and renewed.set()
        assert renewed.wait(20)


def test_a_store_without_conditional_delete_releases_the_lock(bucket, s3_directory):
    bucket.application.intercept = lambda request: (
        request.method == "DELETE" and request.if_match and build_error_response(request, 501, "NotImplemented")
    )
    with lease.leased(s3_directory):
        assert lease.is_held(s3_directory)
    assert not lease.is_held(s3_directory)


def test_one_of_several_writers_replaces_a_version(directory):
    from rayground.runtime.conditional_file import WriteConflict, open_conditional_file

    file = open_conditional_file(directory / "file")
    file.create(b"initial")
    snapshot, contents = file.read(), [str(index).encode() for index in range(8)]
    with ThreadPoolExecutor(8) as threads:
        writes = {content: threads.submit(file.replace, snapshot, content) for content in contents}
    assert [content for content, write in writes.items() if not write.exception()] == [file.read().content]
    with pytest.raises(WriteConflict):
        file.delete(snapshot)
    with pytest.raises(WriteConflict):
        file.create(b"again")
