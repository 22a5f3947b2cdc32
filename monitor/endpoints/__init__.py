"""An endpoint asks a model for a reply, over HTTP or in this process."""
