"""Lines of styled text, and the panels and tables made of them. Nothing here knows the field."""
