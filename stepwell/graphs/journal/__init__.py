"""Every call that a step makes, recorded so that a replay finds it again."""
