"""This package holds the readers of formats, among which `monitor.files.rows` picks."""
