"""Which replica serves a request, and when."""
