"""Tests of `argosy run`, which need no cluster. Under `e2e/engine` the steps run in containers, or else with --host."""
