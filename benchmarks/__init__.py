"""Lockgate against its peers, on simulated engines. `python -m benchmarks --help` lists the sections."""
