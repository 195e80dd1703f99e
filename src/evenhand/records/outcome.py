"""How a unit can end, and whose doing each cause is."""

from enum import StrEnum
from typing import NamedTuple


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    AGENT_ERROR = "agent_error"
    INFRASTRUCTURE = "infrastructure"
    SPENDING_CAP = "spending_cap"
    NOT_RUN = "not_run"

    @property
    def scored(self) -> bool:
        return self in (Outcome.PASSED, Outcome.FAILED, Outcome.AGENT_ERROR)


class Cause(StrEnum):
    AGENT_CRASH = "AgentCrashError"
    AGENT_TIMEOUT = "AgentTimeoutError"
    INVALID_REQUEST = "InvalidRequestError"
    FORBIDDEN_MODEL = "ForbiddenModelError"
    CONTEXT_WINDOW = "ContextWindowExceeded"
    UNIT_CAP = "UnitSpendingCapError"
    CALL_BUDGET = "CallBudgetError"
    TOKEN_BUDGET = "TokenBudgetError"
    TURN_BUDGET = "TurnBudgetError"
    SANDBOX_LIMIT = "SandboxLimitError"
    INVALID_PLAN = "InvalidPlanError"
    UNUSABLE_REPLY = "UnusableReplyError"
    """The provider sent an error for what the model wrote: a refusal, a malformed tool call, a reply that was cut."""

    RUN_CAP = "SpendingCapError"
    LOWERED_LIMIT = "LoweredLimitError"
    LEDGER_WAIT = "LedgerWaitError"

    PROVIDER = "ProviderError"
    BAD_KEY = "AuthenticationError"
    UNKNOWN_MODEL = "UnknownModelError"
    NO_CREDIT = "OutOfCreditError"
    ACCOUNT = "AccountError"
    SETTING_REJECTED = "SettingRejectedError"
    LIMIT_IGNORED = "LimitIgnoredError"
    MODEL_CHANGED = "ModelChangedError"
    NO_PRICE = "NoPriceError"
    LEDGER = "LedgerError"
    DISK = "DiskError"
    DAMAGE = "DamagedRunError"
    UNSETTLED = "UnsettledSpendError"
    SANDBOX = "SandboxError"
    SETUP = "SetupError"
    SERVICE = "ServiceUnavailableError"
    CHECK = "CheckError"
    SIMULATED_USER = "SimulatedUserError"
    PROMPT_CUT = "PromptTruncatedError"
    STOP_POLICY = "StopPolicyError"
    """Only in folders of format 1."""
    WORKER_LOST = "WorkerLostError"
    CLUSTER = "ClusterError"
    INTERRUPTED = "Interrupted"
    STOPPED_EARLY = "StoppedEarly"
    """Why an experiment's arm ended. No unit has it."""
    INTERNAL = "InternalError"

    @property
    def outcome(self) -> Outcome:
        if self in _AGENTS_OWN:
            return Outcome.AGENT_ERROR
        return Outcome.SPENDING_CAP if self in _RUN_CAPS_OWN else Outcome.INFRASTRUCTURE


_AGENTS_OWN = {
    Cause.AGENT_CRASH,
    Cause.AGENT_TIMEOUT,
    Cause.INVALID_REQUEST,
    Cause.FORBIDDEN_MODEL,
    Cause.CONTEXT_WINDOW,
    Cause.UNIT_CAP,
    Cause.CALL_BUDGET,
    Cause.TOKEN_BUDGET,
    Cause.TURN_BUDGET,
    Cause.SANDBOX_LIMIT,
    Cause.INVALID_PLAN,
    Cause.UNUSABLE_REPLY,
}
_RUN_CAPS_OWN = {Cause.RUN_CAP, Cause.LOWERED_LIMIT, Cause.LEDGER_WAIT}


class Event(NamedTuple):
    """Something that Evenhand itself saw, and that can decide a unit or stop a run."""

    cause: Cause
    detail: str
