"""What a hive keeps: its layout, its settings, and the log of its events."""
