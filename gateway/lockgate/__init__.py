"""The Lockgate gateway: the data plane."""
