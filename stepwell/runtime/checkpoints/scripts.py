"""The Lua scripts that read and write a thread's data."""

from pathlib import Path

from stepwell.db.scripts import Script

_LUA = Path(__file__).parent / "lua"

COPY = Script(_LUA / "copy.lua")
DELETE = Script(_LUA / "delete.lua")
FIND_PAYLOADS = Script(_LUA / "find_payloads.lua")
PUT_CHECKPOINT = Script(_LUA / "put_checkpoint.lua")
PUT_PAYLOAD = Script(_LUA / "put_payload.lua")
PUT_WRITES = Script(_LUA / "put_writes.lua")
READ = Script(_LUA / "read.lua")
READ_ORPHANS = Script(_LUA / "read_orphans.lua")
READ_PARTS = Script(_LUA / "read_parts.lua")
REMOVE = Script(_LUA / "remove.lua")
SCAN = Script(_LUA / "scan.lua")
