"""A Suspend step asks in the terminal, or takes its values from flags."""

import pytest

from tests.support import steps, workflow

from .parts import SAY, say

SUPPLIED = {"parameters": [{"name": "colour", "valueFrom": {"supplied": {}}}]}
GATED = workflow("gated", steps("gate", say("tell", "passed")), {"name": "gate", "suspend": {}}, SAY)
ASKING = workflow(
    "asking",
    steps("gate", say("tell", "got-{{steps.gate.outputs.parameters.colour}}")),
    {"name": "gate", "suspend": {}, "outputs": SUPPLIED},
    SAY,
)


def test_with_no_terminal_it_fails_and_names_the_flag(laptop):
    ending = laptop.run(GATED, exit_code=1)
    assert "--approve" in ending.nodes["gate"]["message"] and ending.log() == []


def test_approve_resumes_it(laptop):
    assert laptop.run(GATED, "--approve").log() == ["passed"]


@pytest.mark.parametrize("name", ["colour", "gate.colour"])
def test_supply_gives_its_output_and_resumes_it(laptop, name):
    assert laptop.run(ASKING, "--supply", f"{name}=teal").log() == ["got-teal"]


def test_a_terminal_is_asked_for_the_output_and_then_to_confirm(laptop):
    terminal = laptop.start_in_terminal(ASKING)
    terminal.until_shown("colour")
    terminal.type("teal\r")
    assert terminal.wait(pressing="\r") == 0
    assert "got-teal" in terminal.screen()


def test_ctrl_c_at_the_question_stops_the_run(laptop):
    terminal = laptop.start_in_terminal(ASKING)
    terminal.until_shown("colour")
    terminal.type("\x03")
    assert terminal.wait() == 1
    assert "got-" not in terminal.screen()
