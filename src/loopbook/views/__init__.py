"""Presentations of runs: terminal output, the web page and OpenTelemetry traces."""
