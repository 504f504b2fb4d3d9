"""Sets up and maintains a fleet: the Redis server, service units, health checks and the demo."""
