"""Files of prompts, pairs and replies."""
