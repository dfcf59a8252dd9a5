"""The workflows under cases/ and examples/ end here as they do on a cluster."""

import json

import pytest

from harness import cases, files, trees

from .parts import RECORD_MOUNT, RECORD_VOLUME, TURN_BEGINS, TURN_ENDS, most_at_once


def record_turns(spec):
    """There is no kubelet to say which containers ran together, so each says so itself."""
    spec["volumes"] = [RECORD_VOLUME]
    wrapper = ["sh", "-c", f'{TURN_BEGINS}; "$@"; code=$?; {TURN_ENDS}; exit $code', "sh"]
    for container in (template["container"] for template in spec["templates"] if "container" in template):
        container |= {"command": wrapper + container["command"], "volumeMounts": [RECORD_MOUNT]}


@pytest.mark.parametrize("path", sorted((files.E2E / "cases").glob("*.yaml")), ids=lambda path: path.stem)
def test_the_case_ends_as_it_expects_with_the_tree_that_argo_made(laptop, request, path):
    objects = files.documents(path)
    [manifest] = files.workflows(objects)
    expect = json.loads(manifest["metadata"]["annotations"]["conformance/expect"])
    if any("resource" in template for template in manifest["spec"]["templates"]):
        assert "resource" in laptop.run(path, exit_code=2).stderr
        return
    limit = expect.pop("maxConcurrentPods", None)
    if limit:
        record = request.getfixturevalue("record")
        record_turns(manifest["spec"])

    # Enough at once that only the workflow's own limits hold a step back.
    ending = laptop.run(*(objects if limit else [path]), "--jobs=8", exit_code=int(expect["phase"] != "Succeeded"))
    pods = [{"status": {}} for node in ending.workflow["status"]["nodes"].values() if node["type"] == "Pod"]
    assert cases.differences(ending.workflow, pods, expect) == []
    assert trees.differences(path, ending.workflow) == []
    assert not limit or most_at_once(record) <= limit
    assert laptop.left_by(ending.workflow["metadata"]["uid"]) == []


@pytest.mark.parametrize("path", sorted((files.E2E.parent / "examples").glob("*.yaml")), ids=lambda path: path.stem)
def test_the_example_succeeds(laptop, path):
    if laptop.is_host and "httpd" in path.read_text():
        pytest.skip("needs its image's httpd")
    assert laptop.run(path).workflow["status"]["phase"] == "Succeeded"
