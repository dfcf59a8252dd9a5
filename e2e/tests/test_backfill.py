"""`argosy backfill`, and `argosy why` for a CronWorkflow."""

import json
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from command import argosy, reader
from support import PREFIX, Client, cron_workflow, shell

from harness import kube
from harness.kube import Object

INSTANT = {"name": "main", "suspend": {"duration": "0"}}
ENDLESS = {"name": "main", "suspend": {}}
BACKFILL = "argosy.io/backfill"
# Its next tick is far enough away not to come during a test.
DAILY = f"0 {(datetime.now(UTC).hour + 12) % 24} * * *"


def run(argo: Client, *arguments: str, status: int = 0) -> subprocess.CompletedProcess[str]:
    done = argosy(*arguments, "-n", argo.namespace.name)
    print(done.stderr, done.stdout)
    assert done.returncode == status
    return done


def backfill(argo: Client, first: str, last: str, *flags: str, status: int = 0) -> Object:
    done = run(argo, "backfill", "job", "--from", first, "--to", last, "-o", "json", *flags, status=status)
    return dict(json.loads(done.stdout))


def why(argo: Client, name: str = "job") -> Object:
    done = argosy("why", f"cronwf/{name}", "-n", argo.namespace.name, "-o", "json")
    report = dict(json.loads(done.stdout))
    assert done.returncode == bool(report["causes"])
    return report


def until_cause(argo: Client, reason: str, name: str = "job") -> Object:
    def probe() -> Object | None:
        report = why(argo, name)
        return report if [cause["reason"] for cause in report["causes"]][:1] == [reason] else None

    return kube.until(f"the cause {reason}", probe, interval=1)


def of_ticks(report: Object, key: str) -> list[str]:
    return [tick[key] for tick in report["ticks"]]


def scheduled(history: list[Object]) -> list[datetime]:
    """The scheduled time of each workflow that a watch has shown, in the order of their creation."""
    workflows = {workflow["metadata"]["uid"]: workflow["metadata"] for workflow in list(history)}.values()
    return [datetime.fromisoformat(metadata["annotations"][PREFIX + "scheduled-time"]) for metadata in workflows]


def active(argo: Client, labels: str = BACKFILL) -> list[str]:
    workflows = argo.namespace.items("Workflow", f"{labels},{PREFIX}phase=Running")
    return [workflow["metadata"]["name"] for workflow in workflows]


def test_thirty_days_across_a_change_of_the_clocks_run_once_each_despite_kills_and_a_ttl(argo, own_controller):
    own_controller()
    own_controller(program="gc-controller")
    process = own_controller(program="cron-controller")
    berlin = ZoneInfo("Europe/Berlin")
    hour = 6 if datetime.now(berlin).hour >= 12 else 18
    manifest = cron_workflow("job", f"30 {hour} * * *", INSTANT, timezone=berlin.key)
    manifest["spec"]["workflowSpec"]["ttlStrategy"] = {"secondsAfterCompletion": 0}
    argo.submit(manifest)
    with argo.namespace.history("Workflow") as history, ThreadPoolExecutor() as pool:
        command = pool.submit(backfill, argo, "15 Mar 2024", "2024/4/13", "--parallelism", "2")
        for count in (4, 12, 20):
            kube.until("more ticks", lambda count=count: len(scheduled(history)) >= count, interval=0.005)
            process.kill()
            kube.until("their ends", lambda: not argo.namespace.items("Workflow", f"{PREFIX}completed!=true"))
            process.start()
        assert of_ticks(command.result(), "state") == ["Succeeded"] * 30
        kube.until("the time to live", lambda: not argo.namespace.items("Workflow"))
        assert of_ticks(backfill(argo, "2024-03-15", "2024-04-13"), "action") == ["Skip"] * 30
    expected = [datetime(2024, 3, 15, hour, 30, tzinfo=berlin) + timedelta(days=day) for day in range(30)]
    assert scheduled(history) == expected
    assert len({time.utcoffset() for time in expected}) == 2
    assert len(argo.namespace.get("CronWorkflow", "job")["metadata"]["annotations"][BACKFILL]) < 300


def test_a_failed_date_is_shown_with_its_repair_and_runs_again_only_when_asked(argo):
    mended = {"envFrom": [{"configMapRef": {"name": "mended", "optional": True}}]}
    script = 'case "{{workflow.scheduledTime}}$MENDED" in 2024-01-02*Z) echo no data; exit 3;; esac'
    limits = {"successfulJobsHistoryLimit": 0, "failedJobsHistoryLimit": 0}
    argo.submit(cron_workflow("job", DAILY, shell("main", script, container=mended), **limits))
    dates = ["--from", "2024-01-01", "--to", "2024-01-03"]
    assert "3 of 3 ticks would run" in run(argo, "backfill", "job", *dates, "--dry-run").stdout
    assert BACKFILL not in argo.namespace.get("CronWorkflow", "job")["metadata"].get("annotations", {})

    done = run(argo, "backfill", "cronwf/job", *dates, "--parallelism", "3", status=1)
    [failed] = [one["metadata"]["name"] for one in argo.namespace.items("Workflow", f"{PREFIX}phase=Failed")]
    retry = f"argosy retry {failed} -n {argo.namespace.name}"
    assert "[3/3]" in done.stderr and "2 succeeded, 1 failed" in done.stdout
    assert done.stdout.splitlines()[-1].startswith("2024-01-02") and done.stdout.endswith(f"{retry}\n")
    answer = run(argo, "why", "job", status=1).stdout
    assert "exited with code 3" in answer and "no data" in answer and answer.endswith(f"{retry}\n")

    overlap = backfill(argo, "2024-01-02", "2024-01-04", status=1)
    assert of_ticks(overlap, "action") == ["Skip", "Skip", "Run"]
    argo.mend()
    argo.namespace.delete("Workflow", failed)
    repair = backfill(argo, "2024-01-02", "2024-01-02", status=1)["ticks"][0]["repair"]
    assert argosy(*shlex.split(repair)[1:]).returncode == 0
    assert of_ticks(backfill(argo, "2024-01-01", "2024-01-04"), "backfill") == [1, 3, 1, 2]
    assert len(argo.namespace.items("Workflow")) == 4
    assert not why(argo)["causes"]


def test_under_forbid_the_schedule_and_a_backfill_take_turns(argo):
    argo.submit(cron_workflow("job", "@every 5s", ENDLESS, concurrencyPolicy="Forbid", suspend=True))
    with argo.namespace.history("Workflow") as history:
        backfill(argo, "2024-01-01 00:00:00", "2024-01-01 00:00:09", "--parallelism", "2", "--no-wait")
        argo.namespace.patch("CronWorkflow", "job", {"spec": {"suspend": False}})
        [first] = kube.until("a run of the backfill", lambda: active(argo))
        assert until_cause(argo, "Backfill")["blocker"]["name"] == first
        argo.cli("resume", first)
        [regular] = kube.until("the schedule's turn", lambda: active(argo, f"!{BACKFILL}"))
        report = until_cause(argo, "Forbid")
        assert report["causes"][0]["workflow"] == regular and regular in report["backfill"]["waiting"]
        argo.cli("resume", regular)
        kube.until("the backfill's turn", lambda: active(argo) or resume_all(argo, f"!{BACKFILL}"))
    unfinished = set()
    for workflow in history:
        metadata = workflow["metadata"]
        is_over = metadata["labels"].get(PREFIX + "completed") == "true"
        unfinished = unfinished - {metadata["uid"]} if is_over else unfinished | {metadata["uid"]}
        assert len(unfinished) <= 1


def resume_all(argo: Client, labels: str) -> None:
    for name in active(argo, labels):
        argo.cli("resume", name)


def test_ticks_that_the_schedule_ran_are_skipped_after_their_workflows_have_gone(argo):
    stop = {"expression": "cronworkflow.succeeded >= 2"}
    argo.submit(cron_workflow("job", "@every 2s", INSTANT, successfulJobsHistoryLimit=0, stopStrategy=stop))
    until_cause(argo, "Stopped")
    kube.until("the history limit", lambda: not argo.namespace.items("Workflow"))
    ran = why(argo)["recent"]
    before = datetime.fromisoformat(ran[0]["time"]) - timedelta(seconds=2)
    status = argo.namespace.get("CronWorkflow", "job")["status"]
    assert of_ticks(backfill(argo, before.isoformat(), ran[-1]["local"]), "action") == ["Run"] + ["Skip"] * len(ran)
    assert argo.namespace.get("CronWorkflow", "job")["status"] == status

    argo.namespace.kubectl(*shlex.split(why(argo)["repair"])[1:])
    kube.until("another tick", lambda: why(argo)["recent"][-1]["time"] > ran[-1]["time"], interval=1)


def test_requests_made_at_once_all_count_outlast_an_update_and_can_be_cancelled(argo, tmp_path):
    argo.submit(cron_workflow("job", DAILY, ENDLESS))
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda month: backfill(argo, month, month, "--no-wait"), ["2024-01", "2024-02", "2024-03"]))
    (tmp_path / "cron.json").write_text(json.dumps(cron_workflow("job", DAILY, ENDLESS, failedJobsHistoryLimit=5)))
    argo.cli("cron", "update", str(tmp_path / "cron.json"))
    tally = kube.until("the record", lambda: why(argo).get("backfill"))["tally"]
    assert (tally["running"], tally["queued"]) == (1, 90)

    assert "90 queued ticks will not run" in run(argo, "backfill", "job", "--cancel").stdout
    [name] = kube.until("the one that began", lambda: active(argo))
    argo.cli("resume", name)
    assert "1 tick: 1 succeeded" in run(argo, "backfill", "job").stdout
    assert len(argo.namespace.items("Workflow")) == 1


def test_a_request_that_no_controller_takes_up_is_told_and_runs_when_one_comes(argo, own_controller):
    argo.instance = argo.namespace.name
    argo.submit(cron_workflow("job", DAILY, INSTANT))
    done = run(argo, "backfill", "job", "--from", "2d ago", "--controller-timeout", "1s", status=2)
    assert "no controller has taken the backfill up" in done.stderr and "with no instanceID" in done.stderr
    assert why(argo)["causes"][0]["reason"] == "NoController"
    own_controller(program="cron-controller")
    kube.until("a workflow", lambda: argo.namespace.items("Workflow", BACKFILL))


def test_ticks_in_another_zone_than_the_controllers_are_refused(argo, own_controller):
    own_controller(program="cron-controller", environment={"TZ": "Asia/Tokyo"})
    argo.submit(cron_workflow("job", "0 0 1 1 *", INSTANT))
    done = run(argo, "backfill", "job", "--from", "2024-01", "--to", "2024-01", status=2)
    assert "is not a tick of the schedules in Asia/Tokyo" in done.stderr
    assert not argo.namespace.items("Workflow")


def test_a_request_that_cannot_work_changes_nothing(argo, tmp_path):
    argo.submit(cron_workflow("job", "0 0 1 1 *", INSTANT, timezone="Europe/Berlin"))
    user = str(reader(argo.namespace, tmp_path, "cronworkflows"))
    for arguments, message in [
        (["job", "--from", "03/04/2024"], "Write 2024-04-03 (3 April) or 2024-03-04 (4 March)"),
        (["job", "--from", "2024-10-27 02:30"], "2024-10-27T02:30:00+02:00 or 2024-10-27T02:30:00+01:00"),
        (["job", "--from", "2024-02", "--to", "2024-03"], "The nearest are 2024-01-01 00:00 +01:00 and 2025-01-01"),
        (["job", "--from", "2024-02", "--to", "2024-01"], "after --to"),
        (["jobs", "--from", "2024-01"], "Did you mean job?"),
        (["job"], "no backfill to show"),
        (["job", "--from", "2024-01", "--kubeconfig", user], "cannot store the request"),
    ]:
        assert message in run(argo, "backfill", *arguments, status=2).stderr
    assert BACKFILL not in argo.namespace.get("CronWorkflow", "job")["metadata"].get("annotations", {})


def test_why_names_what_keeps_a_cron_workflow_from_running(argo, tmp_path):
    argo.submit(cron_workflow("job", DAILY, INSTANT))
    argo.submit(cron_workflow("paused", "@every 2s", INSTANT, suspend=True))
    argo.submit(cron_workflow("never", "0 0 30 2 *", INSTANT))
    argo.submit_unchecked(cron_workflow("broken", DAILY, INSTANT, workflowSpec={"workflowTemplateRef": {"name": "no"}}))
    for name in ("job", "cwf/job", "cronworkflow/job"):
        answer = run(argo, "why", name).stdout
        assert "is on schedule" in answer and answer.count("to come") == 3
    user = str(reader(argo.namespace, tmp_path, "cronworkflows"))
    assert "Cannot tell whether a controller is running" in run(argo, "why", "job", "--kubeconfig", user).stdout

    assert not until_cause(argo, "NeverFires", "never")["next"]
    assert '"no" not found' in until_cause(argo, "SpecError", "broken")["causes"][0]["details"][0]
    assert kube.until("a skipped tick", lambda: why(argo, "paused")["recent"], interval=1)[0]["state"] == "Suspended"
    assert run(argo, "why", "paused", status=1).stdout.endswith(f"argo cron resume paused -n {argo.namespace.name}\n")


def test_why_gives_the_backfill_that_runs_the_ticks_which_were_missed(argo):
    manifest = cron_workflow("job", DAILY, INSTANT)
    manifest["metadata"]["annotations"] = {"cronworkflows.argoproj.io/last-used-schedule": DAILY}
    last = datetime.now(UTC) - timedelta(days=4)
    argo.namespace.create(manifest | {"status": {"lastScheduledTime": f"{last:%Y-%m-%dT%H:%M:%SZ}"}})
    repair = until_cause(argo, "TicksMissed")["repair"]
    assert run(argo, "why", "job", status=1).stdout.count("missed: no controller fired it in time") == 4
    assert "4 ticks: 4 succeeded" in argosy(*shlex.split(repair)[1:]).stdout
    assert not why(argo)["causes"]
