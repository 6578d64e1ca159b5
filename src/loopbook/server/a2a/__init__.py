"""The A2A protocol, version 1.0, over JSON-RPC. It needs the `a2a` extra."""
