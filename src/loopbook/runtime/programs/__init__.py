"""Runs whose calls come from a program, and not from a model: workflows and scripts."""
