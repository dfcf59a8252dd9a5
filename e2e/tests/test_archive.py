"""The workflow archive, and the sweeps of SQL rows."""

import json

from support import PREFIX, Run, call, finished_workflow, steps, workflow

from harness import argo_server, kube

GC = "gc-controller"
STATUS = PREFIX + "workflow-archiving-status"
AT_ONCE = {"ttlStrategy": {"secondsAfterCompletion": 0}}
PAUSE = {"name": "pause", "suspend": {"duration": "0"}}


def archived(database):
    return sorted(name for [name] in database.query("select name from argo_archived_workflows"))


def wide(name, count, **fields):
    return workflow(name, steps(call("many", "pause", when="1 == 2", withSequence={"count": count})), PAUSE, **fields)


def test_argo_server_shows_what_was_archived_with_its_nodes_whole(argo, own_controller, database, tmp_path):
    unless_scratch = {"matchExpressions": [{"key": "scratch", "operator": "DoesNotExist"}]}
    persistence = {"archive": True, "nodeStatusOffLoad": True, "archiveLabelSelector": unless_scratch}
    settings = {"persistence": database.settings() | persistence}
    own_controller(settings, environment={"MAX_WORKFLOW_SIZE": "6000"})
    sizes = {"plain": 1, "compressed": 40, "offloaded": 600}
    runs = {name: argo.run(wide(name, count, labels={"team": "a"}, **AT_ONCE)) for name, count in sizes.items()}
    assert runs["compressed"].status["compressedNodes"] and runs["offloaded"].status["offloadNodeStatusVersion"]
    assert {run.labels[STATUS] for run in runs.values()} == {"Pending"}
    assert STATUS not in argo.run(workflow("scratch", PAUSE, labels={"scratch": ""}, **AT_ONCE)).labels
    argo.run(workflow("invalid", PAUSE) | {"spec": {"templates": 7, **AT_ONCE}}, "Failed")

    own_controller(settings, program=GC)
    kube.until("every deletion", lambda: not argo.namespace.items("Workflow"))
    assert archived(database) == sorted([*sizes, "invalid"])
    with argo_server.started(argo.instance, tmp_path / "server.log") as server:
        # Argo Server 4.0 lists with an operator that MySQL has and MariaDB lacks.
        if "MariaDB" not in database.query("select version()")[0][0]:
            listed = server.cli(argo.namespace.name, "archive", "list", "--selector=team=a", "--output=json")
            assert sorted(item["metadata"]["name"] for item in json.loads(listed)) == sorted(sizes)
            assert "invalid" in server.cli(argo.namespace.name, "archive", "list")
        for name, count in sizes.items():
            uid = runs[name].object["metadata"]["uid"]
            shown = Run(json.loads(server.cli(argo.namespace.name, "archive", "get", uid, "--output=json")))
            assert (shown.phase, shown.labels[STATUS], len(shown.nodes)) == ("Succeeded", "Persisted", count + 2)


def test_no_row_is_lost_or_doubled_when_the_database_is_killed(argo, own_controller, database):
    def finish(name):
        manifest = finished_workflow(name, spec=AT_ONCE)
        manifest["metadata"]["labels"][STATUS] = "Pending"
        argo.submit(manifest)

    collector = own_controller({"persistence": database.settings() | {"archive": True}}, program=GC)
    finish("first")
    kube.until("the first deletion", lambda: not argo.namespace.items("Workflow"))
    busy, late = [f"busy-{number}" for number in range(40)], [f"late-{number}" for number in range(3)]
    for name in busy:
        finish(name)
    database.kill()
    for name in late:
        finish(name)
    argo.submit(finished_workflow("unarchived", spec=AT_ONCE))
    kube.until("a failure", lambda: "cannot archive the workflow" in collector.log.read_text())
    kube.until("a deletion meanwhile", lambda: not argo.namespace.find("Workflow", "unarchived"))
    assert [argo.get(name).labels[STATUS] for name in late] == ["Pending"] * len(late)

    database.start()
    kube.until("every deletion", lambda: not argo.namespace.items("Workflow"))
    everything = sorted(["first", *busy, *late])
    assert archived(database) == everything
    assert database.query("select count(*) from argo_archived_workflows_labels") == [[str(4 * len(everything))]]


def test_rows_are_swept_when_they_expire_or_nothing_refers_to_them(argo, own_controller, database):
    periods = {"WORKFLOW_GC_PERIOD": "1s", "OFFLOAD_NODE_STATUS_TTL": "1s", "ARCHIVED_WORKFLOW_GC_PERIOD": "1s"}
    persistence = database.settings() | {"archive": True, "archiveTTL": "30d", "nodeStatusOffLoad": True}
    own_controller({"persistence": persistence}, environment=periods, program=GC)
    for name, year in [("expired", 2020), ("recent", 2037)]:
        manifest = finished_workflow(name, finishedAt=f"{year}-01-01T00:00:00Z")
        manifest["metadata"]["labels"][STATUS] = "Pending"
        argo.submit(manifest)
        kube.until("the label", lambda name=name: argo.get(name).labels[STATUS] == "Archived")
    kube.until("the expiry", lambda: archived(database) == ["recent"])

    refers = {"offloadNodeStatusVersion": "current"}
    argo.submit(finished_workflow("finished", **refers))
    argo.submit(workflow("running", PAUSE) | {"status": {"phase": "Running", **refers}})
    argo.namespace.create(finished_workflow("of-another-instance", **refers))
    uids = [argo.get(name).object["metadata"]["uid"] for name in ("finished", "running", "of-another-instance")]
    rows = [
        f"('default', '{argo.namespace.name}', '{uid}', '{version}', '{{}}')"
        for uid in [*uids, "deleted"]
        for version in ("current", "replaced")
    ]
    database.query(f"insert into argo_workflows (clustername, namespace, uid, version, nodes) values {', '.join(rows)}")
    wanted = sorted([uid, "current"] for uid in uids)
    kube.until("the sweep", lambda: sorted(database.query("select uid, version from argo_workflows")) == wanted)


def test_a_controller_that_only_archives_sweeps_no_offloaded_nodes(argo, own_controller, database):
    periods = {"WORKFLOW_GC_PERIOD": "100ms", "ARCHIVED_WORKFLOW_GC_PERIOD": "1s"}
    persistence = database.settings() | {"archive": True, "archiveTTL": "30d"}
    own_controller({"persistence": persistence}, environment=periods, program=GC)

    def outlast_a_sweep(name):
        manifest = finished_workflow(name, finishedAt="2020-01-01T00:00:00Z")
        manifest["metadata"]["labels"][STATUS] = "Pending"
        argo.submit(manifest)
        kube.until("the label", lambda: argo.get(name).labels[STATUS] == "Archived")
        kube.until("the expiry", lambda: not archived(database))

    outlast_a_sweep("first")
    row = f"'default', '{argo.namespace.name}', 'elsewhere', 'current', '{{}}', '2020-01-01 00:00:00'"
    database.query(
        f"insert into argo_workflows (clustername, namespace, uid, version, nodes, updatedat) values ({row})"
    )
    outlast_a_sweep("second")
    assert database.query("select uid from argo_workflows") == [["elsewhere"]]
