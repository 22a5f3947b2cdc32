"""These modules handle connections, retries, limits and failures for all HTTP endpoints."""
