"""The built-in agents and the embedded model, measured on public data."""
