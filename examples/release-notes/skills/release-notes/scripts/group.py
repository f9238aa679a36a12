"""Group Conventional Commits from stdin, and give the next version: group.py 1.4.2"""

import json
import re
import sys

GROUPS = {"feat": "new", "fix": "fixed", "perf": "fixed"}

current = re.fullmatch(r"v?(\d+)\.(\d+)\.(\d+)", " ".join(sys.argv[1:]))
if current is None:
    sys.exit("Give the current version as the only argument, such as 1.4.2.")
major, minor, patch = map(int, current.groups())

changes: dict[str, list[str]] = {}
for line in filter(None, map(str.strip, sys.stdin)):
    commit = re.fullmatch(r"(\w+)(?:\(.*?\))?(!?): (.+)", line)
    if commit is None:
        changes.setdefault("unclear", []).append(line)
    elif group := "breaking" if commit[2] else GROUPS.get(commit[1]):
        changes.setdefault(group, []).append(commit[3])

if "breaking" in changes:
    version = f"{major + 1}.0.0"
elif "new" in changes:
    version = f"{major}.{minor + 1}.0"
else:
    version = f"{major}.{minor}.{patch + 1}"
print(json.dumps({"version": version, **changes}))
