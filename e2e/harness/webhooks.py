"""Fail-closed admission webhooks that do not work. Each affects the pods of one namespace, and needs the lab."""

import socket
import threading
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress

from . import kube
from .kube import Namespace, Object
from .simulated import is_outage, persist

KIND = "ValidatingWebhookConfiguration"


class BrokenServer:
    """Hangs up on each caller, or else never answers."""

    def __init__(self, *, is_silent: bool) -> None:
        self.listener, self.is_silent = socket.create_server(("127.0.0.1", 0)), is_silent
        self.url = f"https://127.0.0.1:{self.listener.getsockname()[1]}"
        # One for each request that the API server has asked it about.
        self.calls: list[socket.socket] = []
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self) -> None:
        with suppress(OSError):
            while True:
                caller, _ = self.listener.accept()
                self.calls.append(caller)
                if not self.is_silent:
                    caller.close()

    def close(self) -> None:
        with self.listener:
            self.listener.shutdown(socket.SHUT_RDWR)
        for caller in self.calls:
            caller.close()


def silent_webhook(namespace: Namespace, *operations: str) -> AbstractContextManager[BrokenServer]:
    """Each CREATE or UPDATE of a pod, as named, fails after a second."""
    return broken_webhook(namespace, rule("pods", *operations), is_silent=True)


def refused_exec(namespace: Namespace) -> AbstractContextManager[BrokenServer]:
    """Each exec fails at once with a 500, as when a kubelet has no certificate yet."""
    return broken_webhook(namespace, rule("pods/exec", "CONNECT"), is_silent=False)


@contextmanager
def broken_webhook(namespace: Namespace, requests: Object, *, is_silent: bool) -> Iterator[BrokenServer]:
    """It is in force when the block begins."""
    name = f"{namespace.name}-{uuid.uuid4().hex[:8]}"
    with closing(BrokenServer(is_silent=is_silent)) as server, closing(BrokenServer(is_silent=False)) as witness:
        # The API server takes up a configuration a moment after it has stored it. The second hook shows when.
        hooks = [
            hook("broken", namespace, requests, server),
            hook("witness", namespace, rule("configmaps", "CREATE"), witness) | {"objectSelector": labelled(name, "")},
        ]
        configuration = {"apiVersion": kube.API_VERSIONS[KIND], "kind": KIND, "metadata": {"name": name}}
        try:
            persist(lambda: namespace.apply(configuration | {"webhooks": hooks}))
            kube.until("the webhook", lambda: is_asked(witness, namespace, name), interval=0.1)
            yield server
        finally:
            persist(lambda: namespace.delete(KIND, name))


@contextmanager
def policy(namespace: Namespace, requests: Object, condition: str, message: str) -> Iterator[None]:
    """Denies these requests unless the CEL condition holds. It comes into force within a second or so."""
    name = namespace.name
    constraints = {"resourceRules": [requests], "namespaceSelector": labelled("kubernetes.io/metadata.name", name)}
    denial = {"expression": condition, "reason": "Forbidden", "message": message}
    specs = {
        "ValidatingAdmissionPolicy": {"matchConstraints": constraints, "validations": [denial]},
        "ValidatingAdmissionPolicyBinding": {"policyName": name, "validationActions": ["Deny"]},
    }
    for kind, spec in specs.items():
        namespace.create(
            {"apiVersion": kube.API_VERSIONS[KIND], "kind": kind, "metadata": {"name": name}, "spec": spec}
        )
    try:
        yield
    finally:
        for kind in specs:
            namespace.delete(kind, name)


def rule(resource: str, *operations: str) -> Object:
    return {"apiGroups": [""], "apiVersions": ["v1"], "resources": [resource], "operations": operations}


def labelled(key: str, value: str) -> Object:
    return {"matchLabels": {key: value}}


def hook(name: str, namespace: Namespace, requests: Object, server: BrokenServer) -> Object:
    return {
        "name": f"{name}.example.com",
        "clientConfig": {"url": server.url},
        "rules": [requests],
        "namespaceSelector": labelled("kubernetes.io/metadata.name", namespace.name),
        "failurePolicy": "Fail",
        "timeoutSeconds": 1,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }


def is_asked(witness: BrokenServer, namespace: Namespace, label: str) -> bool:
    config_map = {"metadata": {"name": label, "labels": {label: ""}}}
    try:
        kube.request("POST", f"{namespace.path('ConfigMap')}?dryRun=All", config_map)
    except Exception as error:
        if not is_outage(error):
            raise
    return bool(witness.calls)
