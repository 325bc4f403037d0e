"""Keeps each ModelBackend running: scaling, rollouts, adapters and status."""
