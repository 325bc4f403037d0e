"""Simulated SGLang engines that speak the real wire formats and cost far less CPU than a gateway."""
