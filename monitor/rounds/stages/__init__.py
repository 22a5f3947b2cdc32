"""Each module here is one stage of a round. `rounds/run.py` lists them in order."""
