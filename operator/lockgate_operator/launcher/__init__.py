"""The program that engine pods run. It is copied into them, and uses only what SGLang's image has."""
