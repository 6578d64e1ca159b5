"""The tables behind the memory toolkit."""
