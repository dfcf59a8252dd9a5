"""Runs workflows on replicas that keep failing, and checks from outside that nothing went wrong."""
