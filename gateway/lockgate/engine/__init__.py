"""SGLang transports and terminal validation."""
