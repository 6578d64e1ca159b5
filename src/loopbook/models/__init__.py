"""Model access: wire protocols that do no I/O, and one client that sends their requests.

`caller.py` is the entry point. It builds a `ModelRequest`, sends it through `client.py`, and repeats that as `retry.py`
decides.
"""
