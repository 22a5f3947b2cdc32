"""This package turns an incident's stored pairs into its report, its pages and its diagnoses."""
