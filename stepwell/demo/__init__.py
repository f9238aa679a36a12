"""`stepwell demo`: a bad deploy, the skill that rolls it back, and a worker killed midway."""
