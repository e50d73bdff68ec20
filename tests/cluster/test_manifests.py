import json
import re
from importlib.metadata import version

import pytest

from tests.cluster.manifests import nightly_pod, of_kind, ray_pods, render
from tests.commands.helpers import ROOT
from tta4sr.options.serving import ServeOptions

JOBS = {"prepare", "train", "sweep", "eval", "refresh", "recommend"}


@pytest.fixture(params=["cpu", "gpu"])
def resources(request):
    return render(request.param)


def pods(resources):
    servers = [*of_kind(resources, "Deployment").values(), resources["StatefulSet", "postgres"]]
    return [server["spec"]["template"]["spec"] for server in servers] + ray_pods(
        resources["RayCluster", "ray"]["spec"]
    )


def test_every_job_has_a_cluster_like_the_standing_one(resources):
    cluster, jobs = resources["RayCluster", "ray"]["spec"], of_kind(resources, "RayJob")
    assert cluster["authOptions"] == {"mode": "token"} and cluster["rayVersion"] == version("ray")
    assert {job["metadata"]["labels"]["tta4sr/part"] for job in jobs.values()} == JOBS
    assert all(job["spec"]["rayClusterSpec"] == cluster for job in jobs.values())
    assert all("tta4sr/part" in found["metadata"]["labels"] for found in resources.values())


def test_pods_are_limited_probed_and_not_root(resources):
    for pod in pods(resources):
        assert pod["securityContext"]["runAsNonRoot"]
        for container in pod["containers"]:
            assert {"cpu", "memory"} <= container["resources"]["limits"].keys()
            assert container["readinessProbe"] and container["livenessProbe"]
            assert container["securityContext"]["allowPrivilegeEscalation"] is False


def test_nothing_is_exposed_and_no_secret_is_written_down(resources):
    text = json.dumps(list(resources.values()))
    assert not re.search(
        r'"(Secret|Ingress)"|NodePort|LoadBalancer|host(Port|Network)|://\w+:\w+@', text
    )
    assert not re.search(r'(PASSWORD|TOKEN|KEY\w*)"(: "|, "value")', text)


def test_our_images_are_named_by_digest(resources):
    images = set(re.findall(r'"image": "([^"]*tta4sr[^"]*)"', json.dumps(list(resources.values()))))
    assert images and all("@sha256:" in image for image in images)


def test_only_the_autoscaler_can_talk_to_kubernetes(resources):
    assert not of_kind(resources, "Role") | of_kind(resources, "RoleBinding")
    for pod in *pods(resources), nightly_pod(resources):
        assert pod["automountServiceAccountToken"] is False
        assert "kubernetes-api" not in json.dumps(pod["containers"])
    cluster = resources["RayCluster", "ray"]["spec"]
    (mount,), (volume,) = (
        cluster["autoscalerOptions"]["volumeMounts"],
        ray_pods(cluster)[0]["volumes"],
    )
    token, authority = volume["projected"]["sources"]
    names = token["serviceAccountToken"]["path"], authority["configMap"]["items"][0]["path"]
    assert mount["name"] == volume["name"]
    assert mount["mountPath"] == "/var/run/secrets/kubernetes.io/serviceaccount"
    assert names == ("token", "ca.crt")  # which the autoscaler reads


def test_mlflow_admits_only_the_heads(resources):
    (rule,) = resources["NetworkPolicy", "mlflow"]["spec"]["ingress"]
    assert rule["from"] == [{"podSelector": {"matchLabels": {"ray.io/node-type": "head"}}}]


def test_the_servers_follow_the_nightly_policy_without_the_jobs_credentials(resources):
    pod = resources["Deployment", "recommender"]["spec"]["template"]["spec"]
    (server,), (night,) = pod["containers"], nightly_pod(resources)["containers"]
    options = ServeOptions(**dict(x[2:].replace("-", "_").split("=") for x in server["args"]))
    assert server["command"] == ["tta4sr", "serve"]
    assert f"--model {options.model} " in night["args"][-1]
    assert f"--out {options.policy} " in night["args"][-1]
    secrets = [one["secretRef"]["name"] for one in server["envFrom"] if "secretRef" in one]
    assert secrets == [pod["serviceAccountName"]] == ["recommender"]


def test_the_gpu_overlay_adds_a_group_that_scales_from_zero_and_asks_for_it():
    cpu, gpu = render("cpu"), render("gpu")
    group = gpu["RayCluster", "ray"]["spec"]["workerGroupSpecs"][1]
    (container,) = group["template"]["spec"]["containers"]
    assert container["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert ":cuda@" in container["image"] and group["minReplicas"] == 0
    assert 0 < int(gpu["ConfigMap", "jobs"]["data"]["TTA4SR_GPUS"]) <= group["maxReplicas"]
    assert "nvidia" not in json.dumps(list(cpu.values()))
    for name in JOBS:  # so the jobs that are run from the cpu overlay stand for both
        assert (
            cpu["RayJob", name]["spec"]["entrypoint"] == gpu["RayJob", name]["spec"]["entrypoint"]
        )


def test_both_images_end_as_a_numbered_user():
    stages = (ROOT / "k8s/Dockerfile").read_text().split("\nFROM base AS ")[1:]
    assert {stage.split()[0]: stage.split()[-1] for stage in stages} == dict.fromkeys(
        ["cpu", "cuda"], "1000:1000"
    )
