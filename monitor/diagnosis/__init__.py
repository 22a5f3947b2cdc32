"""This package holds the tools that find out what changed. None touches a running test."""
