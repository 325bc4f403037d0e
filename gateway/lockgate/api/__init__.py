"""The dialects: request types in, wire format out."""
