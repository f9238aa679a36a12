"""Lining up several recordings, so that each column is one step of the work."""

from collections.abc import Mapping, Sequence

from stepwell.improve.extraction.inference.folding import Action, likeness

Column = dict[int, Action]
"""By the number of its recording, each action that is this step."""


def align(recordings: Mapping[int, Sequence[Action]]) -> list[Column]:
    """Longest first, since the others are then mostly parts of it."""
    columns: list[Column] = []
    for number in sorted(recordings, key=lambda number: -len(recordings[number])):
        columns = _merged(columns, recordings[number], number)
    return [dict(sorted(column.items())) for column in columns]


def _merged(columns: list[Column], actions: Sequence[Action], number: int) -> list[Column]:
    fits = [[_fit(column, action) for action in actions] for column in columns]
    # best[c][a] is the most that the columns from c on and the actions from a on can score.
    best = [[0.0] * (len(actions) + 1) for _ in range(len(columns) + 1)]
    for c in reversed(range(len(columns))):
        for a in reversed(range(len(actions))):
            best[c][a] = max(fits[c][a] + best[c + 1][a + 1], best[c + 1][a], best[c][a + 1])

    merged, c, a = [], 0, 0
    while c < len(columns) and a < len(actions):
        if fits[c][a] and best[c][a] == fits[c][a] + best[c + 1][a + 1]:
            merged.append(columns[c] | {number: actions[a]})
            c, a = c + 1, a + 1
        elif best[c][a] == best[c + 1][a]:
            merged.append(columns[c])
            c += 1
        else:
            merged.append({number: actions[a]})
            a += 1
    return [*merged, *columns[c:], *({number: action} for action in actions[a:])]


def _fit(column: Column, action: Action) -> float:
    first = next(iter(column.values()))
    if first.call.callee != action.call.callee:
        return 0
    together = [*column.values(), action]
    forms = {"fails" if each.call.failed else each.repeats for each in together} - {None}
    same_keys = all(each.call.arguments.keys() == first.call.arguments.keys() for each in together)
    if len(forms) > 1 or ("for_each" in forms and not same_keys):
        return 0
    return likeness(first.call, action.call)
