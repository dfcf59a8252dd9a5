"""The autoscaler, on an install of its own. A Suspend node is a load that lasts, and costs no pod."""

import itertools
import json
import os
import subprocess
import urllib.request
from collections import Counter
from contextlib import closing, contextmanager

from command import argosy
from support import PREFIX, Client, workflow

from harness import controller, files, installs, kube
from harness.kube import Namespace

GROUP = "workflow-controller/default"
# With a capacity of 10 objects, they fill 2.8 replicas.
BURST = 28
QUICK = {"enabled": True, "period": "500ms", "window": "1s", "scaleUpAfter": "1s", "rebalanceAfter": "1s"}
REPORT_OFTEN = {"LEADER_ELECTION_RETRY_PERIOD": "1s"}


def configure(home, name, settings):
    data = {"autoscaler": json.dumps(QUICK | settings)}
    if home.find("ConfigMap", name):
        home.patch("ConfigMap", name, {"data": data})
    else:
        home.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})


def install(home):
    """The namespaced install with the component, whose replicas report every second."""
    settings = controller.config_map(installs.CONFIG_MAP, {"instanceID": home.name})
    patches = [{"patch": json.dumps(settings)}]
    objects = installs.build("overlays/namespaced", ["autoscaler"], namespace=home.name, patches=patches)
    for deployment in (item for item in objects if item["kind"] == "Deployment"):
        [container] = deployment["spec"]["template"]["spec"]["containers"]
        container["env"] += [{"name": name, "value": value} for name, value in REPORT_OFTEN.items()]
        container["resources"]["requests"]["cpu"] = "1m"
    installs.apply(objects, "--force-conflicts")
    installs.await_rollouts(home)


def burst(client):
    return [client.submit(workflow(f"held-{number}", {"name": "main", "suspend": {}})) for number in range(BURST)]


def shards(home, *flags):
    done = argosy("shards", "-n", home.name, *flags)
    assert done.returncode in (0, 1), done.stderr
    return done.stdout


def reported(home, what, condition, *flags):
    """The group as `argosy shards` shows it, once it meets the condition."""

    def probe():
        groups = json.loads(shards(home, "-o", "json", *flags))["groups"]
        return next((group for group in groups if group["group"] == GROUP and condition(group)), None)

    return kube.until(what, probe, interval=0.5)


def says(text):
    return lambda group: text in ((group["autoscaler"] or {}).get("problem") or "")


def test_a_deployment_grows_under_a_burst_shrinks_afterwards_and_yields_to_an_hpa(argo):
    home, name = argo.namespace, "workflow-controller"
    client = Client(home, home.name)
    metrics = {"objects": {"capacity": 10}, "events": {"weight": 0}, "bytes": {"weight": 0}}
    settings = {"scaleDownAfter": "8s", "groups": {GROUP: {"metrics": metrics}}}
    install(home)
    configure(home, "argosy-config", settings)

    def serves(replicas, objects):
        def condition(group):
            loads = [replica["load"]["objects"] for replica in group["replicas"]]
            return len(loads) == replicas and not group["unserved"] and sum(loads) == objects

        return condition

    def is_as_planned(group):
        planned = {one["replica"]: one["buckets"] for one in group["autoscaler"]["placement"]}
        # A replica may come while the burst is still arriving, and the load is evened out later.
        is_even = all(0 < replica["load"]["objects"] < BURST / 2 for replica in group["replicas"])
        return is_even and planned == {one["name"]: one["buckets"] for one in group["replicas"]}

    with home.history("Deployment") as versions:
        names = burst(client)
        grown = reported(home, "three replicas", lambda group: serves(3, BURST)(group) and is_as_planned(group))
        assert grown["autoscaler"]["deployment"] == name
        for held in names:
            home.patch("Workflow", held, {"spec": {"shutdown": "Terminate"}})
        reported(home, "one replica", serves(1, 0))
        assert len(home.items("Workflow", PREFIX + "completed=true")) == BURST

        target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
        spec = {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 2}
        kind = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"}
        home.create(kind | {"metadata": {"name": "plain"}, "spec": spec})
        configure(home, "argosy-config", settings | {"maxReplicas": 1})
        reported(home, "its yielding", says("the HorizontalPodAutoscaler plain scales"))

    def counts(deployment):
        seen = [version["spec"]["replicas"] for version in versions if version["metadata"]["name"] == deployment]
        return [count for count, _ in itertools.groupby(seen)]

    # Either way it may stop at two.
    assert counts(name) in ([1, *up, 3, *down, 1, 2] for up in ([], [2]) for down in ([], [2]))
    assert counts("cron-controller") == counts("gc-controller") == [1]
    assert installs.refusals(home) == []


@contextmanager
def prometheus(folder, port, target):
    job = {"job_name": "argosy", "scrape_interval": "500ms", "static_configs": [{"targets": [target]}]}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    environment = os.environ | {"PATH": f"{os.environ['PATH']}:{files.TOOLS}/debian/usr/bin"}
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
    server = subprocess.Popen(["prometheus", *flags], cwd=folder, env=environment)
    try:
        yield
    finally:
        server.kill()
        server.wait()


def series(port, name):
    """An autoscaler's metric, by its labels other than the group."""
    with closing(urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics")) as page:
        lines = [line for line in page.read().decode().splitlines() if line.startswith(f"argosy_autoscaler_{name}{{")]
    return {tuple(v for v in line.split('"')[1::2] if v != GROUP): float(line.split()[-1]) for line in lines}


def test_a_dry_run_plans_from_prometheus_and_changes_nothing(argo, own_controller, tmp_path):
    home, instance = Namespace("argo"), argo.namespace.name
    name, flag = f"{instance}-own", f"--instanceid={instance}"
    ours, theirs = controller.free_port(), controller.free_port()

    def ask(query):
        metrics = {"held": {"query": query, "capacity": 10}, "events": {"weight": 0, "capacity": 0}}
        configure(home, name, {"dryRun": True, "metrics": metrics, "prometheus": {"url": f"http://127.0.0.1:{theirs}"}})

    ask('sum by (bucket) (argosy_bucket_objects{group="$group"})')
    try:
        # Only a dry run works without a Deployment.
        election = {"LEADER_ELECTION_DISABLE": "false", **REPORT_OFTEN}
        settings = {"metricsConfig": {"port": ours, "secure": False}}
        own_controller(settings, flags=["--argosy-configmap", name], environment=election)
        reported(home, "the missing server", says("cannot poll held from Prometheus: Connection refused"), flag)
        with prometheus(tmp_path, theirs, f"127.0.0.1:{ours}"):
            held = Counter(argo.running(name).labels["argosy.io/bucket"] for name in burst(argo))

            def has_planned(group):
                plan = group["autoscaler"]
                return plan and (plan["demand"].get("held"), plan["settled"], plan["problem"]) == (2.8, 3, None)

            group = reported(home, "a plan for three", has_planned, flag)
            [replica], placement = group["replicas"], group["autoscaler"]["placement"]
            assert len(replica["buckets"]) == 64
            assert [placed["replica"] for placed in placement] == [replica["name"], None, None]
            assert "Autoscaler: dry run, 1 to 8 replicas" in shards(home, flag)

            loads = series(ours, "bucket_load")
            assert {bucket: load for (bucket, metric), load in loads.items() if metric == "held" and load} == held
            assert series(ours, "bucket_score").keys() == loads.keys()
            index = series(ours, "bucket_index")
            assert min(index[bucket,] for bucket in held) > min(index.values())
            assert set(series(ours, "bucket_replica").values()) == {0, 1, 2}
            assert series(ours, "replicas")["settled",] == 3
            assert series(ours, "scalings_total") == {("down",): 0, ("up",): 0}

            for query, problem in [("sum by (", "parse error"), ("no_such_metric", "the query found no series")]:
                ask(query)
                reported(home, problem, says(problem), flag)
        configure(home, name, {"enabled": False})
        reported(home, "the plan's withdrawal", lambda group: group["autoscaler"] is None, flag)
        assert not series(ours, "replicas")
    finally:
        home.delete("ConfigMap", name)
