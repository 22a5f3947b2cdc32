"""These modules tell whether the monitoring itself works."""
