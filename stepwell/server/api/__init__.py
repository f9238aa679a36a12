"""Our own routes, under /v1. A name that a user chose goes in the body or the query, never in the
path, where a slash in it would be taken for ours.
"""

from stepwell.server.api import knowledge, memories, runs, skills

ROUTERS = [runs.router, memories.router, knowledge.router, skills.router]
