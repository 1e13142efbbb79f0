from tests.clis.fixtures import claude_env, claude_program, clis_env, isolated, mock_model

__all__ = ["claude_env", "claude_program", "clis_env", "isolated", "mock_model"]
