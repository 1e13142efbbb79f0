"""Messages: how they are written, routed, read and answered."""
