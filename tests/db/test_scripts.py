from stepwell.db.scripts import Script


async def test_includes_are_relative_to_their_file_and_come_once(tmp_path, database):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/one.lua").write_text("local one = 1\n--include two.lua")
    (tmp_path / "lib/two.lua").write_text("local two = one + 1\n--include one.lua")
    (tmp_path / "sum.lua").write_text(
        "#!lua\n--include lib/one.lua\n--include lib/../lib/two.lua\nreturn one + two"
    )
    script = Script(tmp_path / "sum.lua")
    assert script.source.count("local two") == 1
    assert await database.execute("SCRIPT", "LOAD", script.source) == script.sha.encode()
    assert await database.execute("EVALSHA", script.sha, 0) == 3
