"""The workload, faults and checks that the seeded simulation and `benchmarks/soak.py` share."""
