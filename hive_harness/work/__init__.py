"""Teamwork: tasks, the board, schedules, and a worktree and a branch for each agent."""
