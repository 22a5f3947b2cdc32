"""The files under deploy/ are checked by the programs that read them."""

import json
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from importlib.metadata import version
from pathlib import Path

import yaml

from monitor.policy.loaded import load_policy
from tests import ROOT
from tests.support.services import program

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm/shiftwatch"
EXAMPLE = DEPLOY / "helm/example-values.yaml"
RULES = DEPLOY / "prometheus/rules.yaml"
DASHBOARDS = DEPLOY / "grafana/dashboards"


def output(*command, **keys):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **keys)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def read(path):
    return yaml.safe_load(path.read_text())


def texts(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def render(*settings, chart=CHART):
    """Return the chart's objects, by kind and name."""
    flags = [f"--set={setting}" for setting in settings]
    text = output(program("helm"), "template", "shiftwatch", chart, "-f", EXAMPLE, *flags)
    return {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(text) if o}


def test_rules_stay_silent_and_then_fire():
    output(program("promtool"), "check", "rules", "--lint-fatal", RULES)
    output(program("promtool"), "test", "rules", RULES.with_name("rules.test.yaml"))


def test_each_rule_has_tests_and_a_runbook_entry():
    rules = [rule for group in read(RULES)["groups"] for rule in group["rules"]]
    cases = read(RULES.with_name("rules.test.yaml"))["tests"]
    checks = {(c["alertname"], "exp_alerts" in c) for t in cases for c in t["alert_rule_test"]}
    assert checks == {(rule["alert"], fires) for rule in rules for fires in (False, True)}
    entries = re.findall(r"^## (\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert entries == [rule["alert"] for rule in rules]
    for rule in rules:
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{rule['alert'].lower()}"


def test_dashboards_are_what_the_generator_writes(tmp_path):
    output(sys.executable, DEPLOY / "grafana/generate.py", tmp_path)
    assert texts(tmp_path) == texts(DASHBOARDS), "run python deploy/grafana/generate.py"


def test_compose_stack_fits_together(tmp_path):
    # The copy has none of the secrets of whoever runs this test.
    skipped = shutil.ignore_patterns("*.env", "helm")
    folder = shutil.copytree(DEPLOY, tmp_path / "deploy", ignore=skipped) / "compose"
    command = [program("docker-compose"), "-f", folder / "compose.yaml", "config", "--format=json"]
    services = json.loads(output(*command, env={"HOME": str(tmp_path)}))["services"]
    assert services.keys() == {"shiftwatch", "prometheus", "alertmanager", "grafana"}
    assert Path(*map(services["shiftwatch"]["build"].get, ("context", "dockerfile"))).is_file()
    addresses = set()
    for name, service in services.items():
        (port,) = service["ports"]
        assert port["host_ip"] == "127.0.0.1"
        addresses.add(f"{name}:{port['target']}")
        assert all(Path(v["source"]).exists() for v in service["volumes"] if v["type"] == "bind")
    wiring = (folder / "prometheus.yaml").read_text()
    wiring += (folder / "grafana-datasource.yaml").read_text()
    assert set(re.findall(r"\w+:\d{4}", wiring)) == addresses - {"grafana:3000"}


def test_shipped_policies_load_and_leave_paging_to_the_rules(tmp_path):
    for name, text in read(EXAMPLE)["policies"].items():
        (tmp_path / name).write_text(text)
    for path in [*tmp_path.iterdir(), DEPLOY / "compose/policies/example.yaml"]:
        assert not load_policy(path).policy.alerts


def test_chart_lints_and_carries_the_rules_and_dashboards(tmp_path):
    output(program("helm"), "lint", "--strict", CHART, "-f", EXAMPLE)
    output(program("helm"), "package", CHART, "--destination", tmp_path)
    (package,) = tmp_path.iterdir()
    with tarfile.open(package) as archive:
        assert not any(member.issym() for member in archive)
    objects = render(chart=package)
    assert objects["PrometheusRule", "shiftwatch"]["spec"] == read(RULES)
    boards = {f"shiftwatch-{name}": text for name, text in texts(DASHBOARDS).items()}
    assert objects["ConfigMap", "shiftwatch-dashboards"]["data"] == boards
    assert objects["ConfigMap", "shiftwatch-policies"]["data"] == read(EXAMPLE)["policies"]

    deployment, service = objects["Deployment", "shiftwatch"], objects["Service", "shiftwatch"]
    assert deployment["spec"]["strategy"] == {"type": "Recreate"}
    pod, watch = deployment["spec"]["template"], objects["ServiceMonitor", "shiftwatch"]["spec"]
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    assert watch["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    state, policies, _ = pod["spec"]["volumes"]
    claim = objects["PersistentVolumeClaim", state["persistentVolumeClaim"]["claimName"]]
    assert claim["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}
    assert ("ConfigMap", policies["configMap"]["name"]) in objects
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"memory": "4Gi"}


def test_chart_options():
    objects = render(
        "gpu.enabled=true",
        "secrets.SHIFTWATCH_TOKEN=never-show-this",
        "existingSecret=keys",
        "persistence.existingClaim=mine",
        "nodeSelector.pool=gpu",
        *(f"{part}.enabled=false" for part in ("serviceMonitor", "prometheusRule", "dashboards")),
    )
    assert {kind for kind, _ in objects} == {"ConfigMap", "Deployment", "Secret", "Service"}
    pod = objects["Deployment", "shiftwatch"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert container["resources"]["limits"] == {"memory": "4Gi", "nvidia.com/gpu": 1}
    assert [e["secretRef"]["name"] for e in container["envFrom"]] == ["keys", "shiftwatch"]
    assert pod["volumes"][0]["persistentVolumeClaim"] == {"claimName": "mine"}
    assert pod["nodeSelector"] == {"pool": "gpu"}
    assert "never-show-this" not in json.dumps(pod)


def test_chart_refuses_to_run_no_policy():
    command = [program("helm"), "template", CHART]
    assert "set either policies" in subprocess.run(command, capture_output=True, text=True).stderr
    assert "name: mine" in output(*command, "--set=existingPolicies=mine")


def test_the_image_copies_all_that_the_wheel_needs(tmp_path):
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    lines = re.findall(r"^COPY (?!--)(.+) \S+$", dockerfile, re.MULTILINE)
    copied = {name for line in lines for name in line.split()}
    assert copied == set(re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    for name in copied:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    output(sys.executable, "-m", "hatchling", "build", "--target", "wheel", cwd=tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert "monitor/cli/shipped/starter.yaml" in wheel.namelist()

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(re.findall(r"'\.\[(\w+)]'", dockerfile)) <= project["optional-dependencies"].keys()
    assert read(CHART / "Chart.yaml")["appVersion"] == version("shiftwatch")
    user = read(CHART / "values.yaml")["podSecurityContext"]["runAsUser"]
    assert user and f"\nUSER {user}:" in dockerfile


def test_the_rollout_gates_on_the_charts_policy(cli, tmp_path):
    gate, watch = yaml.safe_load_all((DEPLOY / "argo/analysis.yaml").read_text())
    rollout, *services = yaml.safe_load_all((DEPLOY / "argo/rollout.yaml").read_text())
    canary = rollout["spec"]["strategy"]["canary"]
    for use, template in [(canary["steps"][1]["analysis"], gate), (canary["analysis"], watch)]:
        assert use["templates"] == [{"templateName": template["metadata"]["name"]}]
        required = {arg["name"] for arg in template["spec"]["args"] if "value" not in arg}
        assert {arg["name"] for arg in use["args"]} == required
        policy = yaml.safe_load(read(EXAMPLE)["policies"][f"{use['args'][0]['value']}.yaml"])
        for side, service in zip(("reference", "candidate"), services, strict=True):
            assert f"//{service['metadata']['name']}:" in policy[side]["url"]
    pod = gate["spec"]["metrics"][0]["provider"]["job"]["spec"]["template"]["spec"]
    command, _, flag, _ = pod["containers"][0]["args"]
    assert "missing.yaml" in cli(command, tmp_path / "missing.yaml", flag, 10).err.replace("\n", "")


def test_chart_runs_standbys_on_postgresql_and_rounds_on_kuberay():
    fleet = DEPLOY / "helm/fleet-values.yaml"
    output(program("helm"), "lint", "--strict", CHART, "-f", EXAMPLE, "-f", fleet)
    flags = "-f", EXAMPLE, "-f", fleet, "--set=ray.cluster.gpuWorkers.replicas=1"
    text = output(program("helm"), "template", "shiftwatch", CHART, *flags)
    objects = {manifest["kind"]: manifest for manifest in yaml.safe_load_all(text) if manifest}
    deployment, cluster = objects["Deployment"]["spec"], objects["RayCluster"]
    (container,) = deployment["template"]["spec"]["containers"]
    env = {variable.pop("name"): variable for variable in container["env"]}
    assert deployment["replicas"] == 2 and "PersistentVolumeClaim" not in objects
    assert all("valueFrom" in env[name] for name in ("SHIFTWATCH_STATE", "RAY_AUTH_TOKEN"))
    assert env["SHIFTWATCH_RAY"]["value"] == f"{cluster['metadata']['name']}-head-svc:6379"
    assert env["SHIFTWATCH_FLEET_ALPHA"]["value"] == "0.05"
    groups = [cluster["spec"]["headGroupSpec"], *cluster["spec"]["workerGroupSpecs"]]
    images = [group["template"]["spec"]["containers"][0]["image"] for group in groups]
    assert images == [container["image"]] * 3
    assert cluster["spec"]["upgradeStrategy"] == {"type": "Recreate"}
    assert container["command"][-1].endswith("--require-token")


def test_every_deployment_requires_the_token():
    pod = render()["Deployment", "shiftwatch"]["spec"]["template"]["spec"]
    commands = [
        pod["containers"][0]["args"],
        read(DEPLOY / "compose/compose.yaml")["services"]["shiftwatch"]["command"],
        json.loads((DEPLOY / "Dockerfile").read_text().rpartition("\nCMD ")[2]),
        re.search("ExecStart=(.*)", (DEPLOY / "systemd/shiftwatch.service").read_text())[1].split()[
            1:
        ],
    ]
    assert commands == [["run", "/etc/shiftwatch/policies", "--require-token"]] * 4


def test_the_demo_installs_no_development_tool():
    steps = output("make", "--dry-run", "--always-make", "demo", cwd=ROOT)
    assert re.findall(r"pip install .* -e (.*)", steps) == ["."]
