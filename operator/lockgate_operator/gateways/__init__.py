"""Keeps each Gateway running and its route table true."""
