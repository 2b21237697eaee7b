"""The log that holds the truth: one port, over Kafka or over memory."""
