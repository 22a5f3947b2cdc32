"""`watch` sets up a policy for one endpoint from its name alone. `setup.py` has the steps."""
