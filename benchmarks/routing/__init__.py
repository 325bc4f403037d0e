"""What routing is worth: gateways side by side, each on its own fleet of timed engines, which are real SGLang."""
