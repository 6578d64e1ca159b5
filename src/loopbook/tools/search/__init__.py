"""Tool search. It is imported only for an agent that has deferred tools."""
