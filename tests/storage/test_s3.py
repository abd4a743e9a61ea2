import io
import os
import ssl
from uuid import uuid4

import pytest
import trustme

from clonespot.errors import UserError
from clonespot.storage import open_storage
from clonespot.storage.s3 import MAX_SINGLE_PUT_BYTES, create_s3_store
from tests.support.http_server import StubHttpServer


@pytest.fixture
def open_s3_storage(monkeypatch):
    def open_with_env(env):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        return open_storage(env["CLONESPOT_STORAGE_URL"])

    return open_with_env


def test_check_writable_fails_with_read_only_credentials(s3, open_s3_storage):
    env = s3.create_prefix_env()
    open_s3_storage(env).check_writable()
    assert s3.list_keys(env) == []
    with pytest.raises(OSError, match="403"):
        open_s3_storage(env | s3.read_only_env).check_writable()


@pytest.mark.parametrize("is_multipart", [False, True])
def test_only_large_uploads_are_multipart(s3, open_s3_storage, is_multipart):
    storage, job_id = open_s3_storage(s3.create_prefix_env()), uuid4()
    content = os.urandom(MAX_SINGLE_PUT_BYTES + is_multipart)
    storage.save(job_id, 0, io.BytesIO(content))
    with storage.open(job_id, 0) as file:
        assert file.read() == content
    etag = s3.open_store(storage.url).head(f"{job_id}/0")["e_tag"]
    assert ("-" in etag) == is_multipart  # a multipart ETag ends with the part count


def test_aws_ca_bundle_is_trusted(monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    server = StubHttpServer()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    key = server.add_url(b"content", prefix="/bucket").rpartition("/")[2]
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.origin.replace("http:", "https:"))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    with server:
        with pytest.raises(UserError, match="AWS_CA_BUNDLE"):
            create_s3_store("s3://bucket")
        trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
        with pytest.raises(Exception, match="(?i)certificate"):
            create_s3_store("s3://bucket").get(key)
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        assert create_s3_store("s3://bucket").get(key).bytes() == b"content"
