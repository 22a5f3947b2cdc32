"""From stored pairs to a report, with the diagnoses that it calls for."""
