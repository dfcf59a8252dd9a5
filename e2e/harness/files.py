"""The project's folders, and reading files of Kubernetes objects."""

import os
from pathlib import Path

import yaml

from .kube import Object

E2E = Path(__file__).resolve().parent.parent
DEPLOY = E2E.parent / "deploy"
DOCKERFILES = sorted(E2E.parent.glob("images/*.Dockerfile"))
# Where `install` puts programs.
TOOLS = Path(
    os.environ.get("LAB_TOOLS") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "argosy-lab")
)
LIBRARY_KINDS = {"WorkflowTemplate", "ClusterWorkflowTemplate", "ConfigMap", "Secret"}


class Loader(yaml.SafeLoader):
    """Leaves what looks like a date as text, as kubectl does."""


Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


def documents(path: Path) -> list[Object]:
    """The objects in the file, without their namespaces."""
    with path.open("rb") as stream:
        found = [document for document in yaml.load_all(stream, Loader) if document]
    for number, document in enumerate(found, 1):
        if not (isinstance(document, dict) and {"apiVersion", "kind", "metadata"} <= document.keys()):
            raise ValueError(f"document {number} of {path} lacks apiVersion, kind or metadata")
        document["metadata"].pop("namespace", None)
    return found


def library(objects: list[Object]) -> list[Object]:
    """The objects that workflows refer to by name."""
    return [item for item in objects if item["kind"] in LIBRARY_KINDS and "name" in item["metadata"]]


def workflows(objects: list[Object]) -> list[Object]:
    return [item for item in objects if item["kind"] == "Workflow"]
