"""Events, the state that they fold into, and the planner. No module here does I/O or calls user code."""
