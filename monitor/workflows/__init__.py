"""Each module or folder here does one job of a user, and is named after its command."""
