"""Testing an endpoint against its own history, with one reply for each observation."""
