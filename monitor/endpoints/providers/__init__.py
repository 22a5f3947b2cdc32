"""Each module here speaks one provider's API."""
