"""Parts of workflows that several tests of local runs use."""

import itertools
from pathlib import Path

from harness.kube import Object
from tests.support import call, inputs, shell, steps, workflow

# Where a step has the folder of the fixture `record`.
RECORD = "/mnt/record"
RECORD_MOUNT = {"name": "record", "mountPath": RECORD}
RECORD_VOLUME = {"name": "record", "hostPath": {"path": "/nonexistent"}}
TURN_BEGINS, TURN_ENDS = f"echo 1 >> {RECORD}/turns", f"echo -1 >> {RECORD}/turns"

SAY = shell("say", "echo {{inputs.parameters.word}}", inputs=inputs("word"))


def say(name: str, word: str, **fields: object) -> Object:
    return call(name, "say", {"word": word}, **fields)


def recording(name: str, command: str, **fields: object) -> Object:
    """A template that has the folder RECORD."""
    return shell(name, command, container={"volumeMounts": [RECORD_MOUNT]}, volumes=[RECORD_VOLUME], **fields)


def most_at_once(record: Path) -> int:
    """Of the steps that ran TURN_BEGINS and TURN_ENDS."""
    return max(itertools.accumulate(map(int, (record / "turns").read_text().split())))


def one_step(template: Object, *others: Object, **spec: object) -> Object:
    """A workflow whose only step has the template's name, which its log lines then have too."""
    return workflow("single", steps(template["name"]), template, *others, **spec)


def parameters(**values: str) -> Object:
    return {"parameters": [{"name": name, "value": value} for name, value in values.items()]}


def artifact(name: str, path: str, **fields: object) -> Object:
    return {"artifacts": [{"name": name, "path": path, **fields}]}


def handing_over(name: str, source: str) -> Object:
    """A step whose input artifact `in` is the output `out` of the step `source`."""
    given = {"name": "in", "from": "{{steps." + source + ".outputs.artifacts.out}}"}
    return call(name) | {"arguments": {"artifacts": [given]}}


def config_map(name: str, data: dict[str, str], **metadata: object) -> Object:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, **metadata}, "data": data}


def secret(name: str, **fields: object) -> Object:
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, **fields}
