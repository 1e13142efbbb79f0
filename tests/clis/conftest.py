from tests.clis.fixtures import claude_env, claude_program, isolated, mock_model

__all__ = ["claude_env", "claude_program", "isolated", "mock_model"]
