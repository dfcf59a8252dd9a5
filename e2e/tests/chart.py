"""A release of Argo's Helm chart, from the folder that ARGO_CHART names."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import files
from harness.kube import Namespace

OUR_IMAGES = files.DEPLOY / "helm-values.yaml"
needs_chart = pytest.mark.skipif("ARGO_CHART" not in os.environ, reason="ARGO_CHART is not set")


@dataclass
class Release:
    """Its name and its instanceID are the name of its namespace."""

    home: Namespace
    folder: Path
    replicas: int

    def helm(self, verb: str, *arguments: str | Path) -> None:
        places = {f"HELM_{kind}_HOME": str(self.folder) for kind in ("CACHE", "CONFIG", "DATA")}
        command = [files.TOOLS / "helm/bin/helm", "--namespace", self.home.name, verb, self.home.name, *arguments]
        subprocess.run(command, env=os.environ | places, check=True)

    def upgrade(self, images: Path) -> None:
        # What keeps this release apart from the cluster's own install, and a flag that has no meaning for Argosy.
        apart = {
            "crds": {"install": False},
            "createAggregateRoles": False,
            "server": {"enabled": False},
            "images": {"pullPolicy": "IfNotPresent"},
            "controller": {
                "replicas": self.replicas,
                "instanceID": {"enabled": True, "explicitID": self.home.name},
                "workflowNamespaces": [self.home.name],
                "workflowWorkers": 32,
            },
        }
        (self.folder / "apart.json").write_text(json.dumps(apart))
        values = ["--values", images, "--values", self.folder / "apart.json"]
        self.helm("upgrade", os.environ["ARGO_CHART"], "--install", *values)
