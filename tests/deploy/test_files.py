"""The deployment files agree with the code that they result."""

import itertools
import re
import subprocess
import tomllib
from uuid import uuid4

import pytest
import yaml
from sqlalchemy import text

from clonespot import settings
from tests.support.jobs import enqueue_job
from tests.support.stack import ROOT

DEPLOY = ROOT / "deploy"


def test_api_requirements_are_a_subset_of_the_dependencies_without_torch():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    api_requirements = re.findall(
        "^[^#\n]+", (DEPLOY / "api-requirements.txt").read_text(), re.MULTILINE
    )
    assert set(api_requirements) < set(dependencies) and not [
        name for name in api_requirements if "torch" in name
    ]


def test_compose_requires_exactly_the_secrets_that_make_env_generates(monkeypatch):
    generated_env = subprocess.check_output(["sh", DEPLOY / "make-env"], text=True)
    secrets = dict(line.split("=", 1) for line in generated_env.splitlines())
    compose = (DEPLOY / "compose.yaml").read_text()
    assert set(re.findall(r"\$\{(\w+)(:.)?", compose)) == {(name, ":?") for name in secrets}
    interpolated = re.sub(r"\$\{(\w+).*?}", lambda match: secrets[match[1]], compose)
    for name, value in yaml.safe_load(interpolated)["x-component"]["environment"].items():
        assert name.removeprefix("CLONESPOT_").lower() in settings.Settings.model_fields
        monkeypatch.setenv(name, value or "")
    assert settings.load_settings().flower_auth == secrets["CLONESPOT_FLOWER_AUTH"]


def test_compose_services_do_not_build_the_same_tag():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    tags = [service.get("image", name) for name, service in services.items() if "build" in service]
    assert len(set(tags)) == len(tags) > 1


def test_pod_patch_adds_entries_and_replaces_nothing():
    patch = yaml.safe_load((DEPLOY / "kubernetes" / "pod.yaml").read_text())
    workloads = [
        manifest
        for name in ("api", "flower", "migrate", "workers")
        for manifest in yaml.safe_load_all((DEPLOY / "kubernetes" / f"{name}.yaml").read_text())
        if manifest["kind"] in ("Deployment", "Job")
    ]
    for workload, operation in itertools.product(workloads, patch):
        *parent_keys, key = operation["path"].split("/")[1:]
        parent = workload
        for parent_key in parent_keys:
            parent = parent[int(parent_key) if parent_key.isdigit() else parent_key]
        assert key not in parent, operation["path"]


def test_alerts_use_metrics_that_the_api_exports(up):
    alert_metrics = set(re.findall(r"clonespot_\w+", (DEPLOY / "alerts.yaml").read_text()))
    assert alert_metrics and alert_metrics <= set(
        re.findall(r"^\w+", up.http.get("/metrics").text, re.MULTILINE)
    )


def test_keda_queries_count_the_backlog_of_each_stage(engine):
    queries = re.findall("query: (.*)", (DEPLOY / "kubernetes" / "scaling.yaml").read_text())
    with engine.begin() as db:
        enqueue_job(db)
        role = f"keda_{uuid4().hex}"  # with only the grant that deploy/README.md gives
        db.execute(text(f"CREATE ROLE {role}; GRANT SELECT (stage) ON work TO {role}"))
        db.execute(text(f"SET LOCAL ROLE {role}"))
        assert [db.scalar(text(query)) for query in queries] == [1, 0]


@pytest.mark.parametrize("name", settings.Settings.model_fields)
def test_setting_is_documented(name):
    assert f"`CLONESPOT_{name.upper()}`" in (ROOT / "docs" / "settings.md").read_text()
