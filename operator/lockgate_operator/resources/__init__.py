"""ModelBackend and Gateway: the one definition behind the CRDs, the reference and the operator."""
