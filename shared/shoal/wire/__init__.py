"""What Shoal's own processes send each other. Versioned, and not for other programs."""
