"""What the dashboard shows, read and worked out away from the thread that draws it."""
