"""One request's work on the engines: its plan, its candidates and its attempts."""
