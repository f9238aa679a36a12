"""From recorded tool calls to the draft of a skill."""
