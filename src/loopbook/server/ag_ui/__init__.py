"""The AG-UI protocol, version 1.0, over server-sent events."""
