"""The Lockgate operator: the control plane."""
