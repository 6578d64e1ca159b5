"""Tools: plain functions, their schemas, and running the calls that a model makes."""
