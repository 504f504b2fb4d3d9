"""The dashboard's data. It is read and computed off the drawing thread."""
