"""Each overlay, applied to a real kube-apiserver on loopback. No node or controller runs."""

import json
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from tests.cluster.manifests import nightly_pod, of_kind, ray_pods, render
from tests.commands.helpers import ROOT
from tests.conftest import free_port, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("kubernetes")]
OVERLAYS = sorted(folder.name for folder in (ROOT / "k8s/overlays").iterdir())


def definition(kind, mirror):
    plural = f"{kind.lower()}s"
    schema = json.loads((mirror / "kuberay" / f"{plural}.v1.schema.json").read_text())
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"kind": kind, "plural": plural}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.ray.io"},
        "spec": {"group": "ray.io", "scope": "Namespaced", "names": names, "versions": [version]},
    }


@pytest.fixture(scope="module")
def kubectl(mirror, tmp_path_factory):
    """Gives what the server refused or warned of, which is empty if all went well."""
    if not all(map(shutil.which, ["etcd", "kube-apiserver", "kubectl", "openssl"])):
        pytest.skip("needs etcd, kube-apiserver, kubectl and openssl")
    folder = tmp_path_factory.mktemp("kubernetes")
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port = free_port()
    (folder / "tokens.csv").write_text("secret,admin,1,system:masters")
    subprocess.run(["openssl", "genrsa", "-out", folder / "key.pem"], check=True)
    servers = [
        f"""etcd --listen-client-urls={store} --advertise-client-urls={store}
        --listen-peer-urls={peer} --unsafe-no-fsync""",
        f"""kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --secure-port={port}
        --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=.
        --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-issuer=tests
        --service-account-key-file=key.pem --service-account-signing-key-file=key.pem
        --service-cluster-ip-range=10.0.0.0/24 --disable-admission-plugins=ServiceAccount""",
    ]

    def kubectl(words, *objects):
        line = f"""kubectl --server=https://127.0.0.1:{port} --token=secret --namespace=tta4sr
        --certificate-authority=apiserver.crt --kubeconfig=/dev/null --cache-dir=cache {words}"""
        given = "".join(map(json.dumps, objects))
        done = subprocess.run(line.split(), input=given, cwd=folder, capture_output=True, text=True)
        return done.stderr or ("failed" if done.returncode else "")

    with ExitStack() as stack:
        for line in servers:
            server = subprocess.Popen(line.split(), cwd=folder, stderr=subprocess.DEVNULL)
            stack.callback(stack.enter_context(server).kill)
        wait_until(lambda: server.poll() is not None or not kubectl("get --raw /readyz"))
        definitions = [definition(kind, mirror) for kind in ("RayJob", "RayCluster")]
        assert "rror" not in kubectl("create -f -", *definitions)
        wait_until(lambda: not kubectl("get rayjobs,rayclusters --output=name"))
        yield kubectl


@pytest.fixture(scope="module", params=OVERLAYS)
def applied(request, kubectl):
    assert not kubectl("apply --validate=strict -f -", *render(request.param).values())
    return render(request.param)


def as_pod(spec):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": spec}


def test_the_pods_that_kuberay_will_make_are_admitted(applied, kubectl):
    cluster = applied["RayCluster", "ray"]["spec"]
    head, *workers = ray_pods(cluster)
    own = "resources", "securityContext", "volumeMounts"
    sidecar = {"name": "autoscaler", "image": "any"}
    sidecar |= {key: cluster["autoscalerOptions"][key] for key in own}
    pods = [head | {"containers": [*head["containers"], sidecar]}, *workers]
    pods += [j["spec"]["submitterPodTemplate"]["spec"] for j in of_kind(applied, "RayJob").values()]
    assert not kubectl("create --dry-run=server --validate=strict -f -", *map(as_pod, pods))


def test_a_laxer_pod_and_an_unknown_field_would_be_noticed(applied, kubectl):
    lax = {"containers": [{"name": "any", "image": "any"}]}
    assert 'violates PodSecurity "restricted' in kubectl("create -f -", as_pod(lax))
    server = json.loads(json.dumps(applied["Deployment", "recommender"]))
    server["spec"]["template"]["spec"] = lax
    assert 'violate PodSecurity "restricted' in kubectl("apply --dry-run=server -f -", server)
    job = applied["RayJob", "eval"]
    misspelt = job | {"spec": job["spec"] | {"suspended": True}}
    assert "unknown field" in kubectl("apply --validate=strict -f -", misspelt)


def test_the_nightly_job_is_admitted_and_may_not_restart_the_servers(applied, kubectl):
    pod = nightly_pod(applied)
    assert not kubectl("create --dry-run=server --validate=strict -f -", as_pod(pod))
    account = f"--as=system:serviceaccount:tta4sr:{pod.get('serviceAccountName', 'default')}"
    assert "Forbidden" in kubectl(f"{account} rollout restart deployment/recommender")
