import inspect
import re
from pathlib import Path

from langgraph_sdk import client

PAGE = Path(__file__).parents[3] / "docs/reference/langgraph-api.md"
CLIENTS = {
    "assistants": client.AssistantsClient,
    "threads": client.ThreadsClient,
    "runs": client.RunsClient,
    "crons": client.CronClient,
    "store": client.StoreClient,
}


def test_table_has_one_row_for_each_method_of_the_installed_sdk():
    methods = [
        f"{resource}.{name}"
        for resource, kind in CLIENTS.items()
        for name, _ in inspect.getmembers(kind, inspect.isfunction)
        if not name.startswith("_")
    ]

    rows = re.findall(rf"^\| `((?:{'|'.join(CLIENTS)})\.\w+)` \|", PAGE.read_text(), re.MULTILINE)

    assert sorted(rows) == sorted(methods)
