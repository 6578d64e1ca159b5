"""Executes an async Python function as a program."""
