"""What the tests of a rough cluster share."""

import json
import os
from contextlib import suppress

import pytest
from support import Client

from harness import controller, kube
from harness.kube import ApiError, Object

needs_lab = pytest.mark.skipif(not controller.is_lab(), reason="uses the lab's MinIO, spare node or loopback address")
HAS_IMAGE_VOLUMES = os.environ.get("LAB_IMAGE_VOLUMES") != "false"
needs_image_volumes = pytest.mark.skipif(not HAS_IMAGE_VOLUMES, reason="needs a cluster with image volumes")
needs_policies = pytest.mark.skipif(
    os.environ.get("LAB_KUBERNETES", "").startswith("1.29"), reason="admission policies are off before Kubernetes 1.30"
)


def pod_that_said(argo: Client, name: str, text: str, container: str = "main") -> Object:
    """The workflow's pod, once the container has logged the text."""

    def found() -> Object | None:
        for pod in argo.pods(name):
            path = argo.namespace.path("Pod", f"{pod['metadata']['name']}/log?container={container}")
            # There is no log until the container has started.
            with suppress(ApiError):
                if text in kube.request_text("GET", path):
                    return pod
        return None

    argo.until(name, f"`{text}` in a log", lambda _: found())
    return found()


def injected(image: str, *command: str) -> Object:
    """A container for a `podSpecPatch`. As with one that a mesh injects, the template does not know of it."""
    return {
        "name": "proxy",
        "image": image,
        "command": command,
        "env": [{"name": "ARGO_CONTAINER_NAME", "value": "proxy"}],
    }


def pod_patch(*containers: Object, grace: int = 30) -> str:
    return json.dumps({"terminationGracePeriodSeconds": grace, "containers": containers})
