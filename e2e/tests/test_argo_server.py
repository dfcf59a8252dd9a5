"""The stock Argo Server works beside Argosy, with the arguments and the rights that its overlay gives it.

The lab cannot pull Argo's image, so the server runs as a process.
"""

import json
import ssl
import urllib.error
import urllib.request
from contextlib import suppress

import pytest
from support import flaky_workflow

from harness import argo_server, controller, installs, kube

RBAC = "rbac.authorization.k8s.io/v1"


@pytest.fixture
def server(argo, tmp_path):
    with installs.restricted_namespace(f"{argo.namespace.name}-home") as home:
        objects = installs.build("base/argo-server", namespace=home.name)
        [deployment] = [item for item in objects if item["kind"] == "Deployment"]
        objects.remove(deployment)
        for item in objects:
            if "namespace" not in item["metadata"]:
                installs.adopt(home, item)
        installs.apply(objects)
        home.apply(controller.config_map(installs.CONFIG_MAP, {}))
        kubeconfig = controller.write_kubeconfig(tmp_path / "kubeconfig", home, "argo-server")
        arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
        with argo_server.started_with(arguments, tmp_path / "server.log", {"KUBECONFIG": str(kubeconfig)}) as started:
            yield started


def token_with(role, namespace):
    """That of a new service account that has one of Kubernetes' own roles."""
    metadata = {"name": role, "namespace": namespace.name}
    namespace.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    binding = {"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [{"kind": "ServiceAccount", **metadata}]}
    namespace.create({"apiVersion": RBAC, "kind": "RoleBinding", "metadata": metadata, **binding})
    return controller.token(namespace, role)


def test_its_api_submits_lists_and_retries_with_the_callers_rights(argo, server):
    # The server makes its own certificate.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls))
    editor, viewer = token_with("edit", argo.namespace), token_with("view", argo.namespace)

    def ask(token, method, path="", body=None):
        url = f"https://127.0.0.1:{server.port}/api/v1/workflows/{argo.namespace.name}{path}"
        content = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(url, content, {"Authorization": f"Bearer {token}"}, method=method)
        with opener.open(request, timeout=kube.TIMEOUT) as reply:
            return reply.read().decode()

    def listed():
        return {it["metadata"]["name"]: it["status"]["phase"] for it in json.loads(ask(viewer, "GET"))["items"] or []}

    def answers():
        # It listens before its gateway has reached its own gRPC port, and says 503 meanwhile.
        with suppress(urllib.error.HTTPError):
            return listed() == {}

    kube.until("the server's API", answers)
    with pytest.raises(urllib.error.HTTPError, match="403"):
        ask(viewer, "POST", body={"workflow": flaky_workflow("refused")})
    ask(editor, "POST", body={"workflow": flaky_workflow("served")})
    first = argo.finished("served", "Failed").nodes["first"]
    kube.until("the failure in the list", lambda: listed() == {"served": "Failed"})

    argo.mend()
    ask(editor, "PUT", "/served/retry", {})
    assert argo.finished("served").nodes["first"]["finishedAt"] == first["finishedAt"]
    kube.until("the success in the list", lambda: listed() == {"served": "Succeeded"})
    assert '"content":"kept"' in ask(viewer, "GET", "/served/log?logOptions.container=main")
