"""This package runs rounds on Ray. Workers ask, score and bet, and the daemon does the rest."""
