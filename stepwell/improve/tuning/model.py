"""`stepwell tune model`: an adapter, kept if its replies are nearer to the approved ones."""

from collections.abc import Sequence

from stepwell.config.settings import Settings
from stepwell.core.errors import InvalidInputError, UnavailableError
from stepwell.improve.tuning.data.chats import Chat
from stepwell.improve.tuning.data.examples import split
from stepwell.improve.tuning.judging.replies import Schema, compare_replies
from stepwell.improve.tuning.judging.verdict import Verdict
from stepwell.improve.tuning.progress import Progress, batches, tracked
from stepwell.improve.tuning.training.lora import MAX_TOKENS, Example, example_of, train_adapter
from stepwell.improve.tuning.training.recipe import Recipe
from stepwell.models.adapter_chat import AdapterChatModel
from stepwell.models.chat_models import open_chat_model
from stepwell.models.local_model import LocalModel

_BATCH = 16
_BEFORE, _AFTER = "Scoring the model in use", "Scoring the adapter"


def tune_model(
    chats: Sequence[Chat],
    recipe: Recipe,
    *,
    in_use: str | None,
    schema: Schema,
    settings: Settings,
    progress: Progress,
) -> Verdict:
    """Train an adapter. It must beat `in_use`, a `provider:model`, or else its own base."""
    base = LocalModel(recipe.source)
    turns = [turn for chat in chats for turn in chat.turns()]
    examples = [example for turn in turns if (example := example_of(turn, base))]
    notes = []
    if left_out := len(turns) - len(examples):
        notes.append(
            f"{left_out:,} replies were left out: with their prompts they pass "
            f"{min(MAX_TOKENS, base.window):,} tokens, or the chat template cannot show them."
        )
    remedy = " ".join([*notes, "Approve more runs, or add chats with --data."])
    training, held_out = split(examples, lambda it: it.turn.opening, what="chats", remedy=remedy)
    # Each model writes its calls in a way of its own, so only replies in words can be compared.
    scored = [example for example in held_out if not example.turn.reply.get("tool_calls")]
    if not scored:
        raise InvalidInputError(
            "No held-out chat has a reply in words to score.", "Add whole chats."
        )
    with recipe.draft() as draft:
        if in_use:
            before = _replies_in_use(in_use, scored, settings, progress)
        else:
            before = _local_replies(base, scored, _BEFORE, progress)
        train_adapter(base, training, recipe, draft, progress)
        del base
        after = _local_replies(LocalModel.with_adapter(draft), scored, _AFTER, progress)
        approved = [example.turn.reply["content"] for example in scored]
        verdict = Verdict(
            measures=compare_replies(approved, before, after, schema),
            against=in_use or recipe.base,
            trained_on=len(training),
            held_out=len(scored),
            notes=notes,
        )
        recipe.adopt(draft, verdict)
    return verdict


def _local_replies(
    model: LocalModel, examples: Sequence[Example], phase: str, progress: Progress
) -> list[str]:
    # An untuned model may never stop, and a reply far longer than any approved one is no good.
    room = 2 * max(len(example.reply) for example in examples) + 16
    replies = []
    for batch in tracked(batches(examples, _BATCH), phase, progress):
        texts = (model.render(it.turn.prompt, it.turn.tools, for_reply=True) for it in batch)
        replies += [each.text for each in model.complete([*map(model.encode, texts)], room)]
    return replies


def _replies_in_use(
    name: str, examples: Sequence[Example], settings: Settings, progress: Progress
) -> list[str]:
    model = open_chat_model(name, settings, retries=settings.model_retries)
    if isinstance(model, AdapterChatModel):
        return _local_replies(model.load(), examples, _BEFORE, progress)
    try:
        prompts = (example.turn.prompt for example in tracked(examples, _BEFORE, progress))
        streams = not model.disable_streaming  # As in a step.
        return [model.invoke(prompt, stream=streams).text for prompt in prompts]
    except Exception as error:  # Each provider has error classes of its own.
        raise UnavailableError(
            f"The model in use, {name}, could not be scored: {str(error).rstrip('.'):.300}.",
            "Check its server and its key, or compare with `--against base`.",
        ) from error
