"""OpenTelemetry spans as rows of live traffic."""
