import subprocess
import sys
from pathlib import Path

from tests.support.images import FORGED_PNG

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance,ignored_auth"
)


def test_responses_conform_to_openapi_schema(up, tmp_path):
    job = up.wait_for_job(up.submit_job(FORGED_PNG))
    config = f"""
        headers = {{ Authorization = "Bearer ${{CLONESPOT_API_KEY}}" }}
        [[operations]]
        include-path-regex = "frames"
        parameters = {{ job_id = "{job["id"]}" }}
    """
    (tmp_path / "schemathesis.toml").write_text(config)
    command = [Path(sys.executable).with_name("schemathesis"), "run", "--checks", CHECKS]
    command += ["--seed=1", "--max-examples=30", f"{up.env['CLONESPOT_URL']}/openapi.json"]
    run = subprocess.run(command, cwd=tmp_path, env=up.env, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
