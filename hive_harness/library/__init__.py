"""Find agents, skills and teams in any source, install them and keep them up to date. Needs no hive."""
