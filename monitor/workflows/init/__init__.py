"""`init` writes a policy that suits a log of conversations."""
