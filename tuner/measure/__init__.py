"""The instrument: builds configs, checks them, times them, and gates the best."""
