"""Executes runs: the loop, and everything that claims, configures and continues a run."""
