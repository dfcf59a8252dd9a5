"""The workflows under cases/, each of which pins a kind of fault."""

import pytest

from harness import cases, files


@pytest.mark.parametrize("path", sorted((files.E2E / "cases").glob("*.yaml")), ids=lambda path: path.stem)
@pytest.mark.parametrize("is_pooled", [False, True], ids=["pods", "pooled"])
def test_the_case_ends_as_it_expects_with_the_tree_that_argo_made(argo, path, is_pooled):
    assert cases.judge(argo.namespace, path, is_pooled=is_pooled) == []


@pytest.mark.parametrize("path", sorted((files.E2E.parent / "examples").glob("*.yaml")), ids=lambda path: path.stem)
def test_the_example_succeeds_under_the_workflow_role_alone(argo, path):
    objects = files.documents(path)
    for item in files.library(objects):
        argo.namespace.apply(item)
    [example] = files.workflows(objects)
    argo.run(example)
