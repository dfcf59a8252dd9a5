"""Small images for tests, made without Docker."""

import hashlib
import io
import json
import platform
import subprocess
import tarfile
import tempfile
from dataclasses import dataclass, field

from .files import E2E
from .kube import Object

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def digest(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


def archive(files: dict[str, bytes]) -> bytes:
    """A tar archive of executable files. A name that ends in a slash is a folder that anyone may write to."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            entry.type, entry.mode = (tarfile.DIRTYPE, 0o1777) if name.endswith("/") else (tarfile.REGTYPE, 0o755)
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


@dataclass
class Image:
    """An image of one layer. `run` holds its Entrypoint, Cmd and Env."""

    files: dict[str, bytes]
    run: Object = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.blobs: dict[str, bytes] = {}
        layer = self.add("application/vnd.oci.image.layer.v1.tar", archive(self.files))
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "config": self.run,
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        }
        described = self.add("application/vnd.oci.image.config.v1+json", json.dumps(config).encode())
        manifest = {"schemaVersion": 2, "mediaType": MANIFEST, "config": described, "layers": [layer]}
        self.manifest = self.add(MANIFEST, json.dumps(manifest).encode())

    def add(self, media_type: str, content: bytes) -> Object:
        name = digest(content)
        self.blobs[name] = content
        return {"mediaType": media_type, "digest": name, "size": len(content)}

    def load(self, name: str) -> None:
        """Puts the image on the cluster's node."""
        index = {"schemaVersion": 2, "manifests": [self.manifest | {"annotations": {"io.containerd.image.name": name}}]}
        layout = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}', "index.json": json.dumps(index).encode()}
        layout |= {"blobs/" + key.replace(":", "/"): content for key, content in self.blobs.items()}
        with tempfile.NamedTemporaryFile(suffix=".tar") as file:
            file.write(archive(layout))
            file.flush()
            subprocess.run([E2E / "cluster", "import", file.name], check=True)
