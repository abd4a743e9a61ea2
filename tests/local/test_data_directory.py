import shutil
import subprocess

import pytest

from clonespot.errors import UserError
from clonespot.local.data_directory import DataDirectory


@pytest.fixture
def data_directory(tmp_path):
    data_directory = DataDirectory(tmp_path / "data")
    data_directory.media.mkdir(parents=True)
    data_directory.write_env({"CLONESPOT_URL": "first", "CLONESPOT_THRESHOLD": "0.97"})
    return data_directory


def append_to_env(data_directory, content):
    data_directory.env.write_bytes(data_directory.env.read_bytes() + content)


def source_variable(data_directory, name):
    script = f'. "$0"; printf %s "${name}"'
    return subprocess.check_output(["sh", "-c", script, data_directory.env], text=True)


def test_write_env_keeps_user_lines_and_replaces_generated_lines(data_directory):
    user_text = "# фото\n\nexport AWS_REGION='eu west'  # ours\n. ./more\nCLONESPOT_MAX_BACKLOG=5"
    append_to_env(data_directory, user_text.encode())
    for _ in range(2):
        data_directory.write_env({"CLONESPOT_URL": "second", "CLONESPOT_MAX_BACKLOG": "5"})
        assert data_directory.env.read_text() == f"{user_text}\nCLONESPOT_URL=second\n"
    expected = {"AWS_REGION": "eu west", "CLONESPOT_MAX_BACKLOG": "5"}
    assert data_directory.read_env().user_variables == expected


def test_edited_or_repeated_generated_line_belongs_to_the_user(data_directory):
    text = data_directory.env.read_text()
    data_directory.env.write_text(text.replace("first", "edited") + "CLONESPOT_THRESHOLD=0.97\n")
    expected = {"CLONESPOT_URL": "edited", "CLONESPOT_THRESHOLD": "0.97"}
    assert data_directory.read_env().user_variables == expected


@pytest.mark.parametrize("value", ["0.8", "o'brien \\ $HOME `id` #1"])
def test_override_of_a_user_line_lasts_for_one_start(data_directory, value):
    append_to_env(data_directory, b"NAME=user\n")
    data_directory.write_env({"NAME": value})
    assert source_variable(data_directory, "NAME") == value
    data_directory.write_env({})
    assert data_directory.env.read_text() == "NAME=user\n"


def test_env_saved_with_bom_and_crlf_becomes_sourceable(data_directory):
    text = "NAME=user\n" + data_directory.env.read_text()
    data_directory.env.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert data_directory.read_env().user_variables == {"NAME": "user"}
    data_directory.write_env({})
    assert source_variable(data_directory, "NAME") == "user"


def test_env_in_utf16_is_rejected(data_directory):
    data_directory.env.write_text("NAME=user\n", encoding="utf-16")
    with pytest.raises(UserError, match="UTF-8"):
        data_directory.read_env()


def test_unparsed_line_is_reported_by_number_without_its_text(data_directory, capsys):
    append_to_env(data_directory, b"\n\nSECRET: hunter2\n")
    data_directory.read_env().warn_about_unparsed_lines()
    stderr = capsys.readouterr().err
    assert "line 5 " in stderr and "hunter2" not in stderr


@pytest.mark.parametrize("relocate", [shutil.copytree, shutil.move])
def test_only_the_media_of_the_former_location_is_foreign(data_directory, tmp_path, relocate):
    relocated = DataDirectory(relocate(data_directory.path, tmp_path / "my copy"))
    (external_media := tmp_path / "volume" / "media").mkdir(parents=True)
    assert relocated.is_foreign_media(data_directory.media.as_uri())
    assert relocated.is_foreign_media(str(data_directory.media))
    for storage_url in (relocated.media.as_uri(), external_media.as_uri(), "s3://bucket/media"):
        assert not relocated.is_foreign_media(storage_url)
