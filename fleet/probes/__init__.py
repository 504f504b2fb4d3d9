"""How busy a device is, and whose load that is."""
