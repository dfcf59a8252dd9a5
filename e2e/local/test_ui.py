"""`argosy ui`, `run --ui` and `-o html` in Chromium, with local runs and no cluster."""

import http.client
import re
import shutil
import subprocess
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from harness import browser, kube
from harness.browser import box, plan, press, saved
from tests.support import call, dag, from_file, inputs, shell, steps, workflow

from .laptop import program
from .parts import SAY, artifact, one_step, parameters, say

pytestmark = pytest.mark.host

MARKUP = "</pre></text><img src=x onerror=alert(1)><script>alert(2)</script>"
ITEM = shell("item", "echo item {{inputs.parameters.i}}; [ {{inputs.parameters.i}} != 7 ]", inputs=inputs("i"))


@pytest.fixture
def page():
    with browser.chromium() as chromium, browser.checked_page(chromium) as page:
        yield page


@pytest.fixture
def site(laptop, page):
    with browser.ui(laptop.folder, environment=laptop.environment) as ui:
        page.goto(ui.address)
        yield ui.address


def followed(laptop, page, *arguments):
    running = laptop.start(*arguments, "--ui", "--no-browser")
    page.goto(kube.until("the address", lambda: re.findall(r"http://\S+", running.stderr.read_text()))[0])
    return running


def pipeline():
    flaky = shell("flaky", "echo try {{retries}}; [ {{retries}} = 1 ]", retryStrategy={"limit": 1})
    make = shell("make", "echo made > /tmp/file", outputs=artifact("out", "/tmp/file", archive={"none": {}}))
    make["outputs"]["parameters"] = [from_file("word", "/tmp/file")]
    each = call("each", "item", {"i": "{{item}}"}, withSequence={"count": 9}, depends="make")
    inner = steps(say("one", "1"), say("two", "2")) | {"name": "inner"}
    tasks = dag("make", "flaky", "inner", each, say("last", "bye", depends="each && flaky"))
    return workflow("pipeline", tasks, make, flaky, inner, ITEM, SAY)


def test_the_list_is_live_and_gives_reasons_and_filters(laptop, page, site):
    expect(page.locator("main")).to_contain_text("There are no runs yet")
    expect(page.locator("#notes")).to_contain_text("Only the local runs are shown")
    laptop.run(one_step(shell("breaks", "exit 3")), exit_code=1)
    laptop.run(workflow("fine", steps(say("hello", "hi")), SAY, labels={"team": "maps"}))
    rows = page.locator(".runs tbody tr")
    expect(rows).to_have_count(2)
    expect(rows.filter(has_text="single")).to_contain_text(re.compile("Failed.*breaks: .*exit code 3"))
    page.keyboard.press("/")
    page.keyboard.type("team=maps")
    expect(rows).to_have_text([re.compile("Succeeded.*fine")])
    page.keyboard.press("Escape")
    expect(page.get_by_label("Search names and labels")).to_have_value("team=maps")
    page.reload()
    expect(rows).to_have_count(1)
    page.goto(site)
    page.get_by_role("link", name="Failed").click()
    expect(rows).to_have_count(1)
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text("single")
    shutil.rmtree(laptop.home)
    expect(page.locator("main")).to_contain_text("This run has been deleted")


def test_a_run_shows_its_cause_graph_steps_and_timeline(laptop, page, site):
    laptop.run(pipeline(), exit_code=1)
    page.get_by_role("link", name="pipeline").click()
    expect(page.locator(".why")).to_contain_text(re.compile(r"each\(7:7\).*exit code 1.*item 7"))
    expect(box(page, "each")).to_have_attribute("aria-label", "each, a loop: 1 Failed, 8 Succeeded")
    expect(box(page, "two")).to_be_visible()
    assert box(page, "make").bounding_box()["x"] < box(page, "each").bounding_box()["x"]

    box(page, "each").click()
    expect(page.locator(".panel .steps a").first).to_have_text("each(7:7)")
    page.get_by_label("Search items").fill("(3:")
    expect(page.locator(".panel .steps a")).to_have_text(["each(3:3)"])
    press(page, "each(3:3)")
    expect(page.locator(".panel h2")).to_have_text("each(3:3)")
    page.reload()
    expect(page.locator(".panel")).to_contain_text(re.compile("Inputs\\s*i\\s*3.*item 3"))

    box(page, "flaky").click()
    expect(page.locator(".panel .log")).to_have_text("try 1")
    press(page, "flaky(0)")
    expect(page.locator(".panel .log")).to_have_text("try 0")
    page.go_back()
    expect(page.locator(".panel .log")).to_have_text("try 1")

    box(page, "make").click()
    expect(page.locator(".panel")).to_contain_text(re.compile("Outputs\\s*word\\s*made"))
    assert saved(page, "Download") == "made\n"
    page.keyboard.press("Escape")
    expect(page.locator(".panel")).to_have_count(0)

    page.keyboard.press("t")
    expect(page.locator(".legend")).to_contain_text(re.compile("Queueing.*Pod start.*Work"))
    expect(page.locator("#critical-path a")).to_have_text(["make", "each(7:7)"])
    page.keyboard.press("s")
    expect(page.locator(".steps a").first).to_have_text("each(7:7)")


def test_the_graph_pans_zooms_and_finds_and_the_theme_is_kept(laptop, page, site):
    laptop.run(pipeline(), exit_code=1)
    page.get_by_role("link", name="pipeline").click()
    expect(page.locator(".why .log")).to_be_visible()
    press(page, "Fit")
    before = box(page, "make").bounding_box()
    page.mouse.move(before["x"] + 20, before["y"] + 20)
    page.mouse.down()
    page.mouse.move(before["x"] + 120, before["y"] + 20, steps=3)
    page.mouse.up()
    assert box(page, "make").bounding_box()["x"] == pytest.approx(before["x"] + 100, abs=2)
    expect(page.locator(".panel")).to_have_count(0)
    page.keyboard.press("+")
    assert box(page, "make").bounding_box()["width"] > 1.2 * before["width"]
    page.get_by_label("Search steps").fill("flak")
    expect(page.locator("a.box:not(.dim)")).to_have_text([re.compile("flaky")])

    light = page.evaluate("getComputedStyle(document.body).color")
    press(page, "Switch between light and dark")
    page.reload()
    assert page.evaluate("getComputedStyle(document.body).color") != light


def test_a_box_of_a_large_graph_is_drawn_when_it_comes_into_view(laptop, page):
    tasks = [say(f"t{at}", "hi", dependencies=[f"t{at - 1}"] if at else []) for at in range(300)]
    words = [program(), "simulate", laptop.write("workflow.yaml", workflow("long", dag(*tasks), SAY)), "-o", "html"]
    (laptop.root / "run.html").write_bytes(subprocess.check_output(words, cwd=laptop.folder, env=laptop.environment))
    page.goto((laptop.root / "run.html").as_uri())
    expect(page.locator(".why")).to_contain_text("This is a simulation")
    expect(box(page, "t0")).to_be_in_viewport()
    expect(box(page, "t299")).to_have_count(0)
    press(page, "Fit")
    expect(page.locator(".box")).to_have_count(300)


def test_a_large_graph_is_live_and_its_far_boxes_are_reached_by_search_and_keys(laptop, page):
    wait = shell("wait", "until [ -e go ]; do sleep 0.1; done; exit 3")
    tasks = [say(f"t{at}", "hi", when="false") for at in range(200)]
    followed(laptop, page, workflow("wide", dag(*tasks, call("wait", dependencies=["t199"])), SAY, wait))
    expect(box(page, "wait")).to_have_attribute("aria-label", "wait, Running")
    (laptop.folder / "go").touch()
    expect(box(page, "wait")).to_have_attribute("aria-label", "wait, Failed")
    expect(box(page, "wait")).to_be_in_viewport()
    expect(box(page, "t150")).to_have_count(0)
    page.get_by_label("Search steps").fill("t150")
    expect(box(page, "t150")).to_be_in_viewport()
    box(page, "t150").focus()
    for _ in range(30):
        page.keyboard.press("k")
    expect(box(page, "t120")).to_be_focused()
    expect(box(page, "t120")).to_be_in_viewport()


def test_a_log_is_live_and_searched_from_its_beginning_and_a_stop_runs_the_exit_handler(laptop, page):
    talk = shell("talk", "seq 5000; until [ -e go ]; do sleep 0.1; done; echo later; sleep 600")
    running = followed(laptop, page, one_step(talk, shell("bye", "true"), onExit="bye"))
    box(page, "talk").click()
    log = page.locator(".panel .log")
    expect(log).to_contain_text("5000")
    (laptop.folder / "go").touch()
    expect(log).to_contain_text("later")
    page.get_by_label("Search the log").fill("1234")
    expect(log).to_have_text("1234")
    assert saved(page, "Save the whole log").splitlines() == [*map(str, range(1, 5001)), "later"]
    press(page, "Stop…")
    expect(plan(page, "stopped")).to_have_text(["talk"])
    press(page, "Stop")
    expect(page.locator("#phase")).to_have_text("Failed")
    expect(box(page, "onExit")).to_have_attribute("aria-label", "onExit, Succeeded")
    kube.until("the end", lambda: "The page stays" in running.stderr.read_text())
    running.interrupt()
    assert running.wait(1).workflow["status"]["phase"] == "Failed"


def test_a_suspended_step_is_resumed_with_values(laptop, page):
    supplied = {"parameters": [{"name": "colour", "valueFrom": {"supplied": {}}}]}
    ask = {"name": "ask", "suspend": {}, "outputs": supplied}
    after = say("after", "{{steps.ask.outputs.parameters.colour}}")
    followed(laptop, page, workflow("asking", steps("ask", after), ask, SAY))
    press(page, "Resume…")
    expect(plan(page, "next")).to_have_text(["after"])
    page.get_by_label("colour").fill("green")
    press(page, "Resume")
    expect(page.locator("#phase")).to_have_text("Succeeded")
    box(page, "after").click()
    expect(page.locator(".panel .log")).to_have_text("green")


def test_repairs_run_what_their_previews_name(laptop, page):
    middle = shell("middle", "echo middle >> ran; exit 1", outputs={"parameters": [from_file("x", "/tmp/x")]})
    last = shell("last", "echo last-{{inputs.parameters.x}} >> ran", inputs=inputs("x"))
    calls = steps("first", "middle", call("last", arguments={"x": "{{steps.middle.outputs.parameters.x}}"}))
    followed(laptop, page, workflow("broken", calls, shell("first", "echo first >> ran"), middle, last))

    def until_ran(names, phase):
        kube.until(names, lambda: (laptop.folder / "ran").read_text().split() == names.split())
        page.reload()
        expect(page.locator("#phase")).to_have_text(phase)

    press(page, "Retry…")
    expect(plan(page, "again")).to_have_text(["middle"])
    expect(plan(page, "kept")).to_have_text(["first"])
    press(page, "Retry")
    until_ran("first middle middle", "Failed")

    box(page, "middle").click()
    press(page, "Skip…")
    expect(page.locator("#preview")).to_contain_text("last reads its parameter x")
    page.get_by_label("x", exact=True).fill("given")
    press(page, "Skip and go on")
    until_ran("first middle middle last-given", "Succeeded")

    box(page, "last").click()
    press(page, "Run again from here…")
    expect(plan(page, "again")).to_have_text(["last"])
    press(page, "Run again")
    until_ran("first middle middle last-given last-given", "Succeeded")


def marked_up():
    environment = {"env": [{"name": "TEXT", "value": "{{inputs.parameters.text}}"}]}
    shout = shell("shout", 'echo "$TEXT"; exit 1', container=environment, inputs=inputs("text"))
    each = call("each", "shout", {"text": "{{item}}"}, withItems=[MARKUP])
    return workflow("markup", dag(each), shout, arguments=parameters(text=MARKUP))


def test_markup_in_names_values_and_logs_stays_text(laptop, page, site):
    laptop.run(marked_up(), exit_code=1)
    expect(page.locator(".runs .reason")).to_contain_text("<img src=x")
    page.get_by_role("link", name="markup").click()
    expect(page.locator(".why .log")).to_have_text(MARKUP)
    page.locator(".why a").click()
    page.get_by_label("Search the log").fill("<img")
    expect(page.locator(".panel mark")).to_have_text("<img")
    for key in "g", "t", "s":
        page.locator(f'[data-key="{key}"]').click()
        expect(page.locator(f'[data-key="{key}"][aria-current]')).to_be_visible()
        expect(page.locator(".panel .value").first).to_have_text(MARKUP)
        expect(page.locator("main img, main script")).to_have_count(0)


@pytest.mark.parametrize("command", ["run", "simulate"])
def test_a_file_of_html_needs_nothing_else(laptop, page, command):
    if command == "run":
        text = laptop.start(marked_up(), output="html").wait(1).stdout
    else:
        words = [program(), "simulate", laptop.write("workflow.yaml", marked_up()), "-o", "html"]
        text = subprocess.check_output(words, cwd=laptop.folder, env=laptop.environment, text=True)
    file = laptop.root / "run.html"
    file.write_text(text)
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(file.as_uri())
    expect(page.locator(".title .badge")).to_have_text("Failed" if command == "run" else "Succeeded")
    box(page, "each").click()
    expect(page.locator(".step[open] .value").first).to_have_text(MARKUP)
    expect(page.locator(".step[open] .log")).to_have_text([MARKUP] if command == "run" else [])
    expect(page.locator("main img, main script")).to_have_count(0)
    assert asked == [file.as_uri()]


def status(address, method="GET", path=None, **headers):
    parts = urlsplit(address)
    connection = http.client.HTTPConnection(parts.netloc)
    connection.request(method, path or parts.path, "action=stop", headers)
    return connection.getresponse().status


def test_it_needs_its_token_host_and_origin_and_read_only_has_no_actions(laptop, page):
    laptop.run(one_step(shell("breaks", "exit 3")), exit_code=1)
    with browser.ui(laptop.folder, "--read-only", environment=laptop.environment) as ui:
        assert ui.address.startswith("http://127.0.0.1:") and status(ui.address) == 200
        assert status(ui.address, path="/") == status(ui.address, path="/app.js") == 403
        assert status(ui.address, Host="example.com") == status(ui.address, Origin="https://example.com") == 403
        page.goto(ui.address)
        page.get_by_role("link", name="single").click()
        box(page, "breaks").click()
        expect(page.locator(".panel")).to_contain_text("exit code 3")
        expect(page.locator(".actions")).to_have_count(0)
        assert status(page.url, "POST", Origin=f"http://{urlsplit(ui.address).netloc}") == 403
    expect(page.locator("#offline")).to_be_visible()
