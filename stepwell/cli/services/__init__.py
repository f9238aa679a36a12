"""The commands that start and look after workers, servers and stores."""
