"""The methods of `Journal`, by topic. Each validates its arguments and opens a transaction, and has no SQL."""
