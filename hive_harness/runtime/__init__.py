"""The processes that run agents: the supervisor, the runners, and what an agent reaches through its runner."""
