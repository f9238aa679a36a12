"""The runtime's value types that the client takes and gives, and pure functions of them.

Add nothing that reaches Redis without the client. This imports LangGraph, so the CLI does not
import it as it starts.
"""

from stepwell.runtime.access.api_keys import SIGNED_IN, ApiKey, Role
from stepwell.runtime.canaries.comparison import canary_rows
from stepwell.runtime.fleet.registry import Backlog, LiveWorker, Running
from stepwell.runtime.langgraph_api.assistants import (
    ASSISTANT_ID,
    Assistant,
    Choices,
    no_such_assistant,
)
from stepwell.runtime.langgraph_api.segments.log import Entry, Stop
from stepwell.runtime.langgraph_api.segments.segments import Segment, SegmentStatus, no_such_segment
from stepwell.runtime.langgraph_api.state.course import Course, EditCheck
from stepwell.runtime.langgraph_api.thread_records import SortBy, Summary, ThreadStatus, Wanted
from stepwell.runtime.records import (
    Approval,
    Approvals,
    Event,
    Feedback,
    FeedbackKind,
    File,
    IfBusy,
    Question,
    Run,
    Signal,
    SignalState,
    SignalWait,
    Status,
    Thread,
    VersionFeedback,
    has_stopped,
    moment,
)
from stepwell.runtime.runs.chunks import CHUNK, IN_TOKEN, MessageUnpacker, has_more
from stepwell.runtime.runs.conversations import Bookmark, Conversation, Message, Turn, as_message
from stepwell.runtime.runs.program import Program, View, no_such_checkpoint
from stepwell.runtime.runs.reading import Asker, Header
from stepwell.runtime.runs.submission import Submission, default_id, is_reserved
from stepwell.runtime.runs.trace import Step, Trace, UndoneEffect, steps_of
from stepwell.runtime.schedules.schedules import Definition, Schedule, Timetable
