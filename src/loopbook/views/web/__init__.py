"""The journal in a browser: a server on loopback, and a run as one HTML file."""
