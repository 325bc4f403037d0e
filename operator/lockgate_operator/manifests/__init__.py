"""Pure functions from a resource to the objects that it owns."""
