"""The improvement loop: measure a skill, name what it lacks, and supply that."""
