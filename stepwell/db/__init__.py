"""The connection to Redis: keys, Lua scripts, Cluster and Sentinel."""
