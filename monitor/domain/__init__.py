"""This package holds records, protocols and errors. It uses only the standard library."""
