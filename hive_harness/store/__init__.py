"""What a hive keeps: its layout, its settings, the event log and the git history."""
