"""Publishing the current folder again and again, and saying only what is new."""

from stepwell.cli.shared import err, out, printable
from stepwell.cli.skills.skills import standing
from stepwell.client.skills import Skills
from stepwell.core.errors import NotFoundError
from stepwell.skills.library.publishing import Publication, PublishError
from stepwell.skills.reading.names import short

_STYLES = {"live": "green", None: "red"}


class Republisher:
    def __init__(self, skills: Skills) -> None:
        self._skills = skills
        self._shown: dict[str, Publication] = {}

    async def publish(self) -> list[Publication]:
        try:
            return await self._skills.publish()
        except PublishError as error:
            return error.results
        except NotFoundError:
            return []

    async def show(self, results: list[Publication]) -> None:
        live = {each.name: each for each in await self._skills.list() if each.status == "live"}
        before, self._shown = self._shown, {result.name: result for result in results}
        for result in results:
            last = before.get(result.name)
            if last and (last.digest, last.error) == (result.digest, result.error):
                continue
            kept = live.get(result.name) if result.error else None
            aside = f", and {short(kept.digest)} stays live" if kept else ""
            _say(f"{standing(result)}{aside}.", _STYLES.get(result.status, "yellow"))
            known = last.warnings if last else []
            for text in filter(None, (result.error, *result.warnings)):
                if text not in known:
                    err.print(printable(f"  {text}"), style="yellow", soft_wrap=True)
        places = {result.path for result in results if result.error}
        for name in sorted((before.keys() - self._shown.keys()) & live.keys()):
            # What cannot be read goes by its folder's name, and has been reported under that.
            if before[name].path not in places:
                _say(f"{name} is gone from disk, and live until `stepwell skills retire {name}`.")


def _say(text: str, style: str | None = None) -> None:
    out.print(printable(text), style=style, soft_wrap=True)
