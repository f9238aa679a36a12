"""Between LangGraph's configs and the checkpoints that they address."""

from langchain_core.runnables import RunnableConfig

from stepwell.runtime.checkpoints.records import Place


def thread_in(config: RunnableConfig) -> str:
    return str(config["configurable"]["thread_id"])


def place_in(config: RunnableConfig) -> Place:
    """Its id is empty if the config names no checkpoint."""
    address = config["configurable"]
    return Place(address.get("checkpoint_ns") or "", str(address.get("checkpoint_id") or ""))


def config_of(thread: str, place: Place) -> RunnableConfig:
    address = {"thread_id": thread, "checkpoint_ns": place.namespace, "checkpoint_id": place.id}
    return {"configurable": address}
