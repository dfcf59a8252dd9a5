"""A lab that one run has to itself, and may break."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .files import E2E


@contextmanager
def own_lab(suffix: str, *flags: str) -> Iterator[dict[str, str]]:
    """Gives the environment in which `cluster` acts on it."""
    # Beside the usual folder, so that a cluster that is kept up there is left alone.
    usual = os.environ.get("LAB_STATE") or f"{tempfile.gettempdir()}/argosy-cluster-{os.getuid()}"
    own = os.environ | {"LAB_STATE": f"{Path(usual)}-{suffix}", "LAB_ENGINE": "lab", "LAB_OWNER": str(os.getpid())}
    try:
        if subprocess.run([E2E / "cluster", "up", *flags], env=own, stdout=subprocess.DEVNULL).returncode:
            raise SystemExit("the cluster did not start")
        yield own
    finally:
        subprocess.run([E2E / "cluster", "down"], env=own, check=True)
