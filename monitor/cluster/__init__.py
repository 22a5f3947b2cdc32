"""This package runs rounds on Ray. Workers ask, score and bet. Only the daemon plans and
commits."""
