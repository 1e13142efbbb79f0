"""Who is in the hive: definitions, what each agent is doing, and the registry that mirrors both."""
