"""Reading from and writing to the Kubernetes API."""
