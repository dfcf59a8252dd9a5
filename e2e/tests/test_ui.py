"""`argosy ui` and `why -o html` in Chromium, against the cluster."""

import re
from contextlib import ExitStack

import pytest
from command import argosy, reader
from playwright.sync_api import expect
from support import HELD, call, cron_workflow, from_file, shell, steps, workflow
from test_doctor import deploy
from test_retry import MIDDLE, chain, library
from workers import ONE, pooled

from harness import browser, controller, kube, minio
from harness.browser import box, plan, press, saved

MARKUP = "<img src=x onerror=alert(1)>"
ENDLESS = {"name": "main", "suspend": {}}


@pytest.fixture
def page(turn):
    with browser.chromium() as chromium, browser.checked_page(chromium) as page:
        yield page


@pytest.fixture
def visit(argo, page, tmp_path):
    """Starts `argosy ui` for the test's namespace, and opens one of its pages."""
    with ExitStack() as started:

        def visit(path="", *flags):
            ui = started.enter_context(browser.ui(tmp_path, "--namespace", argo.namespace.name, *flags))
            page.goto(ui.address + path.format(argo.namespace.name))

        yield visit


def row(page, name):
    return page.locator(".runs tr", has=page.get_by_role("link", name=name, exact=True))


def test_the_list_says_why_a_run_waits_and_a_stop_lets_it_go_on(argo, page, visit):
    visit()
    expect(page.locator("main")).to_contain_text("There are no runs yet")
    locked = {"synchronization": {"mutexes": [{"name": "deploy"}]}}
    argo.running(argo.submit(workflow("holder", ENDLESS, **locked)))
    argo.submit(workflow("waiter", ENDLESS, **locked))
    expect(row(page, "waiter")).to_contain_text(re.compile("Pending.*mutex .*/deploy"))
    press(page, "waiter")
    page.locator(".why").get_by_role("link", name="holder").click()
    expect(page.locator("h1")).to_have_text("holder")
    press(page, "Stop…")
    page.get_by_label("Terminate").check()
    expect(page.locator("#preview")).to_contain_text("do not run")
    press(page, "Stop…")
    expect(page.get_by_label("Terminate")).not_to_be_checked()
    page.get_by_label("Terminate").check()
    press(page, "Terminate")
    expect(page.locator("#phase")).to_have_text("Failed")
    assert argo.get("holder").object["spec"]["shutdown"] == "Terminate"
    page.locator(".brand").click()
    expect(row(page, "waiter")).to_contain_text(re.compile("Running.*suspended"))
    argo.namespace.delete("Workflow", "holder")
    expect(row(page, "holder")).to_have_count(0)


def test_a_step_shows_its_live_log_and_events_and_later_its_archived_log_and_artifact(argo, page, visit):
    if not controller.is_lab():
        pytest.skip("only the lab has a MinIO")
    minio.provide(argo.namespace)
    file = {"artifacts": [{"name": "page", "path": "/tmp/page.html", "archive": {"none": {}}}]}
    held = shell("held", f"echo '{MARKUP}' | tee /tmp/page.html; {HELD}; echo after", outputs=file)
    argo.submit(workflow("live", steps("held"), held, podGC={"strategy": "OnPodCompletion"}))
    visit("runs/{}/live")
    box(page, "held").click()
    expect(page.locator(".panel .log")).to_have_text(MARKUP)
    expect(page.locator(".panel .events")).to_contain_text("Started")
    assert saved(page, "Save the whole log") == MARKUP + "\n"
    argo.release("live", "held")
    expect(page.locator("#phase")).to_have_text("Succeeded")
    kube.until("the pod's deletion", lambda: not argo.pods("live"))
    page.reload()
    expect(page.locator(".panel")).to_contain_text("This is the archived log")
    page.get_by_label("Search the log").fill("AFTER")
    expect(page.locator(".panel .log")).to_have_text("after")
    assert saved(page, "Save the whole log") == MARKUP + "\nafter\n"
    with page.expect_download() as download:
        page.locator("dt:text-is('page') + dd a").click()
    assert download.value.path().read_text() == MARKUP + "\n"
    expect(page.locator("main img")).to_have_count(0)


def test_a_pooled_step_has_a_live_log_and_the_install_shows_its_pool(argo, page, visit):
    argo.submit(pooled("quick", steps("talk"), shell("talk", "echo from a worker; sleep 600"), pool=ONE))
    deploy(argo, "example/argoproj/workflow-controller:v3.7.0", 0, name="workflow-controller")
    visit("runs/{}/quick")
    box(page, "talk").click()
    expect(page.locator(".panel .log")).to_have_text("from a worker")
    assert saved(page, "Save the whole log") == "from a worker\n"
    press(page, "Install")
    expect(page.locator("#pools tbody")).to_contain_text(f"{argo.namespace.name}busybox:1.371")
    choices = page.locator(".chips").first
    expect(choices).to_contain_text(argo.namespace.name)
    choices.get_by_role("link", name="argo", exact=True).click()
    expect(page.locator("#shards tbody")).to_contain_text("workflow-controller")
    expect(page.locator(".checks").first).to_be_visible()
    page.go_back()
    page.go_back()
    press(page, "Stop…")
    expect(plan(page, "stopped")).to_have_text(["talk"])
    press(page, "Stop")
    argo.finished("quick", "Failed")


def test_a_suspended_step_is_resumed_with_one_of_its_choices(argo, page, visit):
    choice = {"parameters": [{"name": "go", "default": "no", "enum": ["no", "yes"]}]}
    supplied = {"parameters": [{"name": "go", "valueFrom": {"supplied": {}}}]}
    ask = {"name": "ask", "suspend": {}, "inputs": choice, "outputs": supplied}
    after = call("after", when="{{steps.ask.outputs.parameters.go}} == yes")
    argo.submit(workflow("asking", steps("ask", after), ask, {"name": "after", "suspend": {"duration": "0"}}))
    visit("runs/{}/asking")
    press(page, "Resume…")
    expect(plan(page, "next")).to_have_text(["after"])
    page.locator("select[name='out.go']").select_option("yes")
    press(page, "Resume")
    expect(page.locator("#phase")).to_have_text("Succeeded")
    assert argo.get("asking").phases("after") == ["Succeeded"]


def test_each_repair_has_a_preview_and_keeps_the_rest(argo, page, visit):
    argo.namespace.apply(library([chain("steps"), MIDDLE]))
    argo.run(workflow("run", MIDDLE) | {"spec": {"workflowTemplateRef": {"name": "etl"}}}, "Failed")
    first = argo.pod("run", "first")["metadata"]["uid"]
    visit("runs/{}/run")
    expect(page.locator(".why .repair")).to_contain_text("argosy retry run")

    def confirm(button, phase):
        repairs = argo.get("run").object["metadata"]["annotations"].get("argosy.io/repairs")
        press(page, button)
        expect(page.locator("#preview")).to_have_count(0)
        assert argo.get("run").object["metadata"]["annotations"]["argosy.io/repairs"] != repairs
        run = argo.finished("run", phase)
        page.reload()
        expect(page.locator("#phase")).to_have_text(phase)
        return run

    press(page, "Retry…")
    expect(plan(page, "again")).to_have_text(["middle"])
    expect(plan(page, "kept")).to_have_text(["first"])
    confirm("Retry", "Failed")

    box(page, "middle").click()
    press(page, "Skip…")
    expect(page.locator("#preview")).to_contain_text("last reads its parameter x")
    page.get_by_label("x", exact=True).fill(MARKUP.replace(" ", "_"))
    assert confirm("Skip and go on", "Succeeded").parameters("last", "inputs") == {"x": MARKUP.replace(" ", "_")}

    box(page, "middle").click()
    press(page, "Run again from here…")
    page.get_by_label("Another image").fill("python:3.13")
    expect(page.locator("#preview .command")).to_contain_text("--image")
    expect(plan(page, "again")).to_have_text(["middle", "last"])
    assert confirm("Run again", "Succeeded").parameters("last", "inputs") == {"x": "real"}

    mended = shell("middle", "echo new > /tmp/x", outputs={"parameters": [from_file("x", "/tmp/x")]})
    argo.namespace.apply(library([chain("steps"), mended]))
    box(page, "middle").click()
    press(page, "Run again from here…")
    page.get_by_label("Take the templates as they are now").check()
    expect(page.locator("#preview .command")).to_contain_text("--refresh-templates")
    assert confirm("Run again", "Succeeded").parameters("last", "inputs") == {"x": "new"}
    assert argo.pod("run", "first")["metadata"]["uid"] == first


def test_a_cron_workflow_shows_its_past_missed_and_next_ticks(argo, page, visit):
    instant = {"name": "main", "suspend": {"duration": "0"}}
    argo.submit(cron_workflow("often", "@every 2s", ENDLESS, concurrencyPolicy="Forbid"))
    argo.submit(cron_workflow("yearly", "0 6 1 7 *", instant, timezone="Asia/Tokyo"))
    visit("crons")
    expect(page.locator("tr", has_text="yearly")).to_contain_text(re.compile(r"Asia/Tokyo.*-07-01 06:00"))
    press(page, "often")
    expect(page.locator("#next tr").first).to_be_visible()
    expect(page.locator("#past")).to_contain_text("Forbid")
    expect(page.locator(".why")).to_contain_text("It waits for often-")
    page.locator("#past a").first.click()
    expect(page.locator("h1")).to_contain_text("often-")
    press(page, "often")
    expect(page.locator("h1")).to_have_text("often")
    argo.namespace.delete("CronWorkflow", "often")
    expect(page.locator("#trouble")).to_contain_text("often")


def test_a_missing_right_shows_as_such_and_the_page_goes_on_when_it_is_given(argo, page, visit, tmp_path):
    argo.run(workflow("failed", steps("breaks"), shell("breaks", "echo oh; exit 1")), "Failed")
    visit("", "--kubeconfig", reader(argo.namespace, tmp_path, "configmaps"))
    expect(page.locator("#notes")).to_contain_text("You lack the right to list the workflows")
    reader(argo.namespace, tmp_path, "workflows")
    press(page, "failed")
    box(page, "breaks").click()
    expect(page.locator(".panel")).to_contain_text(re.compile("The log cannot be read.*forbidden"))
    press(page, "Retry…")
    press(page, "Retry")
    expect(page.locator("#refusal")).to_contain_text("forbidden")
    assert argo.get("failed").phase == "Failed"


def test_a_lost_connection_and_a_deleted_workflow_show_as_such(argo, page, visit, link, tmp_path):
    argo.running(argo.submit(workflow("watched", ENDLESS)))
    reader(argo.namespace, tmp_path, "workflows", "pods")
    kubeconfig = controller.write_kubeconfig(tmp_path / "linked", argo.namespace, "reader", link.url)
    visit("runs/{}/watched", "--kubeconfig", kubeconfig)
    expect(page.locator("#phase")).to_have_text("Running")
    link.cut()
    expect(page.locator("#outage")).to_contain_text("The connection to the cluster is lost")
    argo.cli("resume", "watched")
    argo.finished("watched")
    expect(page.locator("#phase")).to_have_text("Running")
    link.mend()
    expect(page.locator("#phase")).to_have_text("Succeeded")
    expect(page.locator("#outage")).to_be_empty()
    argo.namespace.delete("Workflow", "watched")
    expect(page.locator("#trouble")).to_contain_text("This run has been deleted")


def test_why_writes_one_file(argo, page, tmp_path):
    argo.run(workflow("failed", steps("breaks"), shell("breaks", f"echo '{MARKUP}'; exit 1")), "Failed")
    file = tmp_path / "why.html"
    file.write_text(argosy("why", "failed", "--namespace", argo.namespace.name, "-o", "html").stdout)
    page.goto(file.as_uri())
    expect(page.locator(".why .log")).to_have_text(MARKUP)
    expect(box(page, "breaks")).to_have_attribute("aria-label", "breaks, Failed")
