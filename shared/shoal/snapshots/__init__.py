"""Where owners publish what they have committed: one port, over Redis or over memory."""
