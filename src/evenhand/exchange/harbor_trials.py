"""One of Harbor's trials, judged by Evenhand's rules.

Harbor tells a provider's error from the agent's by what the agent printed, and an import has to take its word.
"""

from collections.abc import Sequence
from decimal import Decimal

from evenhand.exchange.harbor_files import HarborStep, Trial
from evenhand.exchange.imported import DIGITS, graded, some
from evenhand.records.check import CheckResult, Status
from evenhand.records.errors import InputError
from evenhand.records.outcome import Cause, Event, Outcome
from evenhand.records.unit import Claim, Tokens, Try

_TYPES = {
    Cause.AGENT_TIMEOUT: "AgentTimeoutError",
    Cause.AGENT_CRASH: "NonZeroAgentExitCodeError AgentSafetyRefusalError",
    Cause.CONTEXT_WINDOW: "ContextWindowExceededError ContextLengthExceededError",
    Cause.TOKEN_BUDGET: "OutputTokenExceededError OutputLengthExceededError",
    Cause.INVALID_REQUEST: "BadRequestError UnprocessableEntityError ContentPolicyViolationError",
    Cause.SANDBOX_LIMIT: "MemoryLimitExceededError SandboxLikelyOutOfMemoryError",
    Cause.RUN_CAP: "BudgetExceededError",
    Cause.PROVIDER: """ApiError ApiRateLimitError ApiInternalServerError ApiOverloadedError ApiConnectionClosedError
        ApiResponseStalledError UnknownApiError NetworkConnectionError ApiConnectionError RateLimitError Timeout
        InternalServerError ServiceUnavailableError APIConnectionError APIError APIResponseValidationError""",
    Cause.NO_CREDIT: "ApiUsageLimitError",
    Cause.BAD_KEY: "AgentAuthenticationError AuthenticationError PermissionDeniedError",
    Cause.UNKNOWN_MODEL: "ModelNotFoundError ApiProviderResourceNotFoundError NotFoundError",
    Cause.SETTING_REJECTED: "UnsupportedModelParametersError UnsupportedParamsError",
    Cause.SANDBOX: """EnvironmentStartTimeoutError SandboxBuildFailedError AgentSetupTimeoutError HealthcheckError
        SSHAccessError GKEExecStreamClosedError GKEPodNotFoundError RuntimeRequestError VercelScopeError
        ServiceOperationsUnsupportedError""",
    Cause.CHECK: "AddTestsDirError DownloadVerifierDirError RegradeError",
    Cause.INTERNAL: "DspyImportError MissingExtraError",
    Cause.INTERRUPTED: "CancelledError",
}
CAUSES = {name: cause for cause, names in _TYPES.items() for name in names.split()}
SILENT_VERIFIER = {
    "VerifierTimeoutError",
    "RewardFileNotFoundError",
    "RewardFileEmptyError",
    "VerifierOutputParseError",
}
"""The agent's code can bring these about, and a check that reports nothing has failed."""
DETAIL = 2000


def as_try(trial: Trial, checks: Sequence[str], reward_name: str | None) -> Try:
    """Give a trial its outcome. `checks` names every step that counts, or the one check of a task with no steps."""
    steps = {step.step_name: step for step in trial.step_results or ()} or {checks[0]: trial}
    events = [event for step in steps.values() if (event := _event(step))]
    if trial.step_results and trial.exception_info:
        # It broke off the last step, or came after it.
        last = trial.step_results[-1].model_copy(update={"exception_info": trial.exception_info})
        if event := _event(last, more_to_do=checks[-1] not in steps):
            events.append(event)
    found = [_check(trial, check, steps.get(check), reward_name) for check in checks]
    failed = next((check for check in found if check.status is not Status.PASS), None)
    cause: Cause | None
    if events:
        outcome, cause, detail = events[0].cause.outcome, events[0].cause, events[0].detail
    elif not any(step.verifier_result or step.exception_info for step in steps.values()):
        outcome, cause, detail = Outcome.INFRASTRUCTURE, Cause.CHECK, "Harbor did not verify this trial."
    else:
        outcome, cause, detail = (Outcome.FAILED, None, failed.detail) if failed else (Outcome.PASSED, None, "")
    return Try(
        number=0,
        outcome=outcome,
        cause=cause,
        detail=f"{detail} (trial {trial.trial_name})".lstrip(),
        checks=tuple(found) if outcome.scored else (),
        claim=_claim(trial),
    )


def counts_last_step_only(trial: Trial) -> bool:
    """Say whether the trial's reward is its final step's, and not the mean of its steps."""
    steps = [step.verifier_result.rewards or {} for step in trial.step_results or () if step.verifier_result]
    whole = trial.verifier_result and trial.verifier_result.rewards
    if not (steps and whole == steps[-1]):
        return False
    means = {name: sum(step.get(name, 0) for step in steps) / len(steps) for name in steps[-1]}
    return any(round(mean - steps[-1][name], DIGITS) for name, mean in means.items())


def _event(step: HarborStep, *, more_to_do: bool = False) -> Event | None:
    fault = step.exception_info
    if fault is None or fault.exception_type in SILENT_VERIFIER:
        return None
    cause = CAUSES.get(fault.exception_type)
    began = bool(step.agent_execution or step.agent_result or step.verifier_result)
    verifying = step.verifier and step.verifier.started_at
    late = bool(verifying and fault.occurred_at and fault.occurred_at >= verifying)
    if cause is None and step.verifier_result:
        # The sandbox lived to verify. So this came from the agent, or from tidying up afterwards.
        if late and not more_to_do:
            return None
        cause = Cause.SANDBOX if late else Cause.AGENT_CRASH
    elif cause is None:
        cause = Cause.CHECK if late else Cause.SANDBOX
    elif cause in (Cause.AGENT_CRASH, Cause.SANDBOX_LIMIT) and not began:
        # Harbor raises the same errors while it installs the agent.
        cause = Cause.SANDBOX
    return Event(cause, _said(step))


def _said(step: HarborStep) -> str:
    fault = step.exception_info
    return f"{fault.exception_type}: {fault.exception_message}"[:DETAIL] if fault else "The verifier gave no reward."


def _check(trial: Trial, check: str, step: HarborStep | None, name: str | None) -> CheckResult:
    if step is None:
        return CheckResult(id=check, status=Status.NOT_ATTEMPTED, detail=f"The step '{check}' was never reached.")
    rewards = step.verifier_result and step.verifier_result.rewards
    if not rewards:
        return graded(check, 0, _said(step))
    name = name or (next(iter(rewards)) if len(rewards) == 1 else "reward")
    if name not in rewards:
        raise InputError(
            f"Trial {trial.trial_name} has no reward called '{name}', only {some(rewards)}. "
            "Say which one counts with --columns reward=NAME."
        )
    reward = round(rewards[name], DIGITS)
    if not 0 <= reward <= 1:
        raise InputError(f"Trial {trial.trial_name} has the reward {reward:g}, which is outside 0 to 1.")
    where = f" in the step '{check}'" if step.step_name else ""
    return graded(check, reward, f"Reward {reward:.{DIGITS}g}{where}.")


def _claim(trial: Trial) -> Claim:
    """Add up what the trial used. A total is known only if every step in which the agent ran gives its part."""
    steps = [trial] if trial.agent_result or not trial.step_results else trial.step_results
    used = [step.agent_result for step in steps if step.agent_result or step.agent_execution]

    def total(name: str) -> Decimal | None:
        parts = [getattr(usage, name, None) for usage in used]
        return None if not parts or None in parts else sum(Decimal(part or 0) for part in parts) or Decimal(0)

    read, written, tokens = total("n_input_tokens"), total("n_output_tokens"), None
    if read is not None and written is not None:
        tokens = Tokens(input=int(read), output=int(written), cache_read=int(total("n_cache_tokens") or 0))
    took = trial.finished_at - trial.started_at if trial.started_at and trial.finished_at else None
    return Claim(cost_usd=total("cost_usd"), tokens=tokens, seconds=took.total_seconds() if took else None)
