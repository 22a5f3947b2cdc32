"""These modules serve the daemon's routes and pages, and control access to them."""
