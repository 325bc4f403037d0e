"""ModelSocket: sequences that the gateway holds for a client, many on one WebSocket."""
