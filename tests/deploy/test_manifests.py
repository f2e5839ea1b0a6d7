"""The Compose and Kubernetes files and the image's pins, checked offline."""

import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from steadytap import __version__
from steadytap_service.settings import Settings

yaml = pytest.importorskip("yaml")

PROJECT = Path(__file__).parents[2]
DEPLOY = PROJECT / "deploy"
SETTINGS = {f"STEADYTAP_{name.upper()}" for name in Settings.model_fields}
PROXY_VARIABLES = set(re.findall(r"\$\{(\w+)\}", (DEPLOY / "haproxy.cfg").read_text()))


def compose_config(**secrets):
    if not shutil.which("docker-compose"):
        pytest.skip("needs docker-compose")
    command = ["docker-compose", "-f", DEPLOY / "compose.yaml", "config"]
    return subprocess.run(command, env={"PATH": os.environ["PATH"]} | secrets, capture_output=True, text=True)


@pytest.fixture(scope="module")
def resources():
    documents = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    return {(resource["kind"], resource["metadata"]["name"]): resource for resource in documents}


def environment_of(workload):
    (container,) = workload["spec"]["template"]["spec"]["containers"]
    return {variable["name"]: variable.get("value") for variable in container["env"]}


def test_compose_puts_read_only_replicas_behind_the_proxy():
    done = compose_config(STEADYTAP_TOKEN="token", POSTGRES_PASSWORD="password")
    assert done.returncode == 0, done.stderr
    services = yaml.safe_load(done.stdout)["services"]
    proxy = services["haproxy"]["environment"]
    assert proxy.keys() <= PROXY_VARIABLES
    for name in ("STEADYTAP_REPLICA_1", "STEADYTAP_REPLICA_2"):
        replica = services[proxy[name].removesuffix(":8000")]
        assert replica["read_only"]
        assert Path(replica["build"]["context"]) == PROJECT
        assert replica["environment"].keys() - SETTINGS == {"PGPASSWORD"}


def test_compose_has_no_default_token():
    done = compose_config(POSTGRES_PASSWORD="password")
    assert done.returncode != 0
    assert "set a long random token" in done.stderr


def test_kubernetes_resources_fit_their_schemas(resources):
    validator = pytest.importorskip("kubernetes_validate")
    for resource in resources.values():
        validator.validate(resource, validator.utils.latest_version(), strict=True)


def test_kubernetes_resources_name_each_other(resources):
    replicas, proxy = resources["StatefulSet", "steadytap"], resources["Deployment", "steadytap-haproxy"]
    assert environment_of(replicas).keys() <= SETTINGS
    assert environment_of(proxy).keys() - PROXY_VARIABLES == {"NAMESPACE"}
    service = replicas["spec"]["serviceName"]
    hosts = [value.partition(".$")[0] for name, value in environment_of(proxy).items() if "REPLICA" in name]
    assert hosts == [f"steadytap-{index}.{service}" for index in range(replicas["spec"]["replicas"])]
    for name, workload in ((service, replicas), ("steadytap", proxy)):
        assert resources["Service", name]["spec"]["selector"] == workload["spec"]["template"]["metadata"]["labels"]
    kustomization = yaml.safe_load((DEPLOY / "kustomization.yaml").read_text())
    (volume,) = proxy["spec"]["template"]["spec"]["volumes"]
    assert kustomization["configMapGenerator"] == [{"name": volume["configMap"]["name"], "files": ["haproxy.cfg"]}]
    assert kustomization["images"][0]["newTag"] == __version__


def test_the_image_pins_every_dependency():
    lines = (DEPLOY / "requirements.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    for needed in map(Requirement, project["dependencies"] + project["optional-dependencies"]["postgres"]):
        assert pins[canonicalize_name(needed.name)] in needed.specifier
