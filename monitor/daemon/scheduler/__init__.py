"""These modules decide when rounds run, reload policies and deliver alerts."""
