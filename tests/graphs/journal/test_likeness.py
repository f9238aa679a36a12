"""Finding what may be an id or a time in a call's text."""

import calendar
import random
import re
import string
import uuid

from stepwell.graphs.journal.likeness import _MAY_START, VARYING


def test_quick_look_at_a_words_start_passes_over_no_id_or_time():
    thorough = re.compile(VARYING.pattern.replace(_MAY_START, ""), re.VERBOSE)
    chance = random.Random(0)
    alphabets = ["abcdef", "ABCDEFab", string.ascii_letters, "0123456789", "٣٤", "éa語", "-:./ "]
    alphabets += [string.hexdigits, string.ascii_letters + "_-", string.ascii_letters + "0_-"]

    def word():
        length = chance.choice([1, 2, 4, 5, 6, 8, 19, 20, 21, 22, 32, 43])
        letters = "".join(chance.choices(chance.choice(alphabets), k=length))
        id = str(uuid.UUID(int=chance.getrandbits(128)))
        day = chance.choice([*calendar.day_name, *calendar.day_abbr])
        month = chance.choice([*calendar.month_name[1:], *calendar.month_abbr[1:]])
        times = [f"{month} 3, 2026", f"{day}, 3 {month} 2026", "2026-01-03 10:15", "1.234567"]
        return chance.choice([*[letters] * 8, id, "ABCDEFAB" + id[8:], *times])

    text = "".join(word() + chance.choice(["", " ", " ", "_", ", "]) for _ in range(10_000))

    assert thorough.pattern != VARYING.pattern
    assert VARYING.findall(text) == thorough.findall(text)
    assert len(VARYING.findall(text)) > 3000
