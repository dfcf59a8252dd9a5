"""How `compare` tells a real difference from the noise between two runs."""

from harness import differences, files
from harness.differences import ARGO_NAMESPACE, OUR_NAMESPACE, Difference, Known


def recording(source="echo", env=(), **node):
    step = {"id": "wf", "name": "wf", "type": "Pod", "phase": "Succeeded", **node}
    pod = {"metadata": {}, "spec": {"containers": [{"name": "main", "env": [{"name": k, "value": v} for k, v in env]}]}}
    return {"workflow": {"spec": {"source": source}, "status": {"nodes": {"wf": step}}}, "pods": {"wf": pod}}


def kinds(argo, ours):
    return [difference.kind for difference in differences.compare("a.yaml", argo, ours)[0]]


def test_times_uids_namespaces_and_the_order_of_variables_are_no_difference():
    argo = [("AT", "2026-01-02T03:04:05Z"), ("UID", "11111111-2222-3333-4444-555555555555"), ("IN", ARGO_NAMESPACE)]
    ours = [("IN", OUR_NAMESPACE), ("UID", "aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee"), ("AT", "2027-01-01T00:00:00Z")]
    assert kinds(recording(env=argo), recording(env=ours)) == []


def test_a_difference_is_named_by_its_place_without_the_users_names():
    argo = recording(message="one", env=[("ARGO_TEMPLATE", '{"name": "a"}'), ("MINE", "1")])
    ours = recording(children=["wf-1"], message="two", env=[("ARGO_TEMPLATE", '{"name": "b"}')])
    assert kinds(argo, ours) == [
        "node children is only in Argosy",
        "node message differs",
        "pod spec.containers[main].env[ARGO_TEMPLATE].value.name differs",
        "pod spec.containers[main].env[…] is only in Argo",
    ]


def test_only_a_random_workflow_may_give_another_result():
    heads, tails = {"result": "heads"}, {"result": "tails"}
    assert kinds(recording(outputs=heads), recording(outputs=tails)) == ["node outputs.result differs"]
    assert kinds(recording("$RANDOM", outputs=heads), recording("$RANDOM", outputs=tails, id="x")) == [
        "node id differs"
    ]


def test_a_known_difference_covers_only_its_kinds_and_workflows():
    known = Known(["pod spec.containers[*].image differs"], "a reason", ["dag-*"])
    assert known.covers(Difference("pod spec.containers[wait].image differs", "dag-a.yaml", "", 1, 2))
    assert not known.covers(Difference("pod spec.containers[wait].image differs", "steps.yaml", "", 1, 2))
    assert not known.covers(Difference("pod spec.containers[wait].args differs", "dag-a.yaml", "", 1, 2))


def test_every_known_difference_has_a_reason():
    assert all(entry.kinds and entry.reason for entry in differences.read_known(files.E2E / "known-differences.yaml"))
