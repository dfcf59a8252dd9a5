"""How the side-by-side benchmark judges its runs."""

import pytest

from versus import summary
from versus.model import ARGO, OURS, Run


def judged(*runs):
    return {each.claim: (each.value, each.is_missed()) for each in summary.verdicts(summary.rows(list(runs)))}


def test_a_share_is_of_medians_and_is_not_judged_without_argo():
    ours = [Run("chain", OURS, 1, {"handoff": value}, {}) for value in (10, 40, 900)]
    claim = "`chain`: hand-off, median, as a share of Argo's"
    assert judged(*ours, Run("chain", ARGO, 1, {"handoff": 1000}, {})) == {claim: (0.04, True)}
    assert judged(*ours) == {claim: (None, False)}


@pytest.mark.parametrize(("scenario", "wanted"), [("fanout", (5, True)), ("dags", (0.5, False))])
def test_memory_may_grow_only_with_the_work_in_flight(scenario, wanted):
    runs = [Run(scenario, OURS, scale, {"memory": memory}, {}) for scale, memory in [(1, 40), (10, 200)]]
    assert [verdict for claim, verdict in judged(*runs).items() if "× 10" in claim] == [wanted]


def test_runs_of_two_builds_are_not_summed_up():
    with pytest.raises(SystemExit, match="do not belong together: one; other"):
        summary.origins([Run("dags", OURS, 1, {}, {}, origin) for origin in ("one", "other")])
