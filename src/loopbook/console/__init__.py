"""Terminal output: the live view of a run, and the formatting of untrusted text."""
