"""These modules turn OpenTelemetry's spans into rows of live traffic."""
